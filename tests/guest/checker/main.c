#include "check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: verbs-check [-d DEVICE] [-g GID-INDEX] [-G] [-a ADDRESS] TEST[,TEST...] [SERVER]\n"
    "       verbs-check -p | -l    list the tests for a pair, or for a lone process\n"
    "The defaults are $VRNIC_DEV and $VRNIC_GID. On InfiniBand, -G adds a GRH.\n"
    "On iWARP, the server listens at ADDRESS, or else at $VRNIC_ADDR.\n";

// A test whose name starts so is a sample for the bench.
#define SAMPLE "sample/"

// Few cards can run the unlisted tests, which are for a pair too.
enum kind { PAIR, LONE, UNLISTED };

static const struct {
    const struct test *tests;
    enum kind kind;
} lists[] = {
    {transfer_tests, PAIR}, {atomic_tests, PAIR}, {datagram_tests, PAIR},
    {error_tests, LONE},    {queue_tests, LONE},  {limit_tests, UNLISTED},
    {iwarp_tests, UNLISTED},
};
static const char *test_name = "setting up";
static char attempt[200];

void trying(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(attempt, sizeof attempt, format, arguments);
    va_end(arguments);
}

void fail(const char *file, int line, const char *format, ...) {
    int cause = errno;
    fprintf(stderr, "verbs-check: %s [%s]: %s:%d: ", test_name, attempt, file, line);
    va_list arguments;
    va_start(arguments, format);
    errno = cause;
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

void require_equal(const char *file, int line, const char *what, uint64_t found, uint64_t wanted) {
    if (found != wanted)
        fail(file, line, "%s is %#" PRIx64 ", not %#" PRIx64, what, found, wanted);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void list_tests(enum kind kind) {
    for (size_t i = 0; i < COUNT(lists); i++)
        if (lists[i].kind == kind)
            for (const struct test *test = lists[i].tests; test->name; test++)
                puts(test->name);
}

static void run_test(char *name, const char *server) {
    test_name = name;
    attempt[0] = '\0';
    if (!strncmp(name, SAMPLE, strlen(SAMPLE))) {
        test_name = strdup(name);
        find_peer(server);
        return take_sample(name + strlen(SAMPLE));
    }
    for (size_t i = 0; i < COUNT(lists); i++) {
        for (const struct test *test = lists[i].tests; test->name; test++) {
            if (strcmp(test->name, name))
                continue;
            if (lists[i].kind != LONE)
                find_peer(server);
            test->run(test);
            printf("verbs-check: %s passed\n", name);
            return;
        }
    }
    FAIL("there is no such test");
}

int main(int argc, char **argv) {
    const char *device = getenv("VRNIC_DEV"), *gid_index = getenv("VRNIC_GID");
    bool is_global = false;
    listening_address = getenv("VRNIC_ADDR");
    for (int option; (option = getopt(argc, argv, "a:d:g:Gpl")) != -1;) {
        switch (option) {
        case 'a':
            listening_address = optarg;
            break;
        case 'd':
            device = optarg;
            break;
        case 'g':
            gid_index = optarg;
            break;
        case 'G':
            is_global = true;
            break;
        case 'p':
        case 'l':
            list_tests(option == 'l' ? LONE : PAIR);
            return 0;
        default:
            fputs(usage, stderr);
            return 2;
        }
    }
    if (!device || !gid_index || !*gid_index || argc - optind < 1 || argc - optind > 2) {
        fputs(usage, stderr);
        return 2;
    }

    setlinebuf(stdout);
    open_card(device, atoi(gid_index), is_global);
    for (char *names = argv[optind]; names;)
        run_test(strsep(&names, ","), argv[optind + 1]);
    return 0;
}
