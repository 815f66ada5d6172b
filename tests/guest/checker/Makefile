CFLAGS = -std=gnu2x -O1 -Wall -Wextra -Wno-missing-field-initializers

verbs-check: $(wildcard *.c *.h)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -libverbs -lrdmacm
