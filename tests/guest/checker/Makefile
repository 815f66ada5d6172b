CFLAGS = -std=gnu2x -D_GNU_SOURCE -O1 -Wall -Wextra -Wno-missing-field-initializers

# An emulated CPU spends most of the build on the headers, so they are compiled once.
verbs-check: $(wildcard *.c *.h)
	$(CC) $(CFLAGS) -w check.h
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -libverbs -lrdmacm
