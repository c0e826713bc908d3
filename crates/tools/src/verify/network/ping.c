/* Measures latency and bandwidth between nodes, with one MPI rank on each.
 *
 * ping MODE NODES PATIENCE BYTES NAPS [A B]...
 *   sizes   two nodes, by message size
 *   rounds  every pair, in rounds of disjoint pairs
 *   turns   every pair, one after another
 *   pairs   the named pairs, one after another
 * With NAPS at 1, a rank sleeps while it waits, because another may need its core.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <ifaddrs.h>
#include <linux/tcp.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { NAME = 256, MOST_TRIPS = 200, LEAST_TRIPS = 5, WARM_TRIPS = 2 };
/* A message's tag says what is to come back. */
enum { ECHO = 1, ACKNOWLEDGE, STOP, RESULT, GREETING };

static int rank, ranks, big, naps, is_second_look;
static unsigned patience;
static char (*names)[NAME];
static char *buffer;
static char last_words[NAME] = "MPI did not start: Slurm's daemons on these nodes may not reach each other\n";
static int last_words_to = STDERR_FILENO;
static double received;

static void give_up(int signal_number) {
    (void)signal_number;
    _exit(write(last_words_to, last_words, strlen(last_words)) < 0 ? 2 : 1);
}

static void finish(MPI_Request *request, MPI_Status *status, long nap_microseconds) {
    const struct timespec nap = {0, nap_microseconds * 1000};
    int is_done = 0;
    while (nap_microseconds) {
        MPI_Test(request, &is_done, status);
        if (is_done) return;
        nanosleep(&nap, NULL);
    }
    MPI_Wait(request, status);
}

static void put(int peer, int bytes, int tag) {
    MPI_Request request;
    MPI_Isend(buffer, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &request);
    finish(&request, MPI_STATUS_IGNORE, naps ? 20 : 0);
}

/* Returns the tag. */
static int get(int peer, int *bytes) {
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(buffer, big, MPI_BYTE, peer, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    finish(&request, &status, naps ? 20 : 0);
    MPI_Get_count(&status, MPI_BYTE, bytes);
    received += *bytes;
    return status.MPI_TAG;
}

static void barrier(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    finish(&request, MPI_STATUS_IGNORE, naps ? 2000 : 200);
}

static int ascending(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The seconds that a round trip takes: the lower quartile, since noise only ever adds.
 * A suspect gets longer, and its best trip, so that only a pair that is never fast is blamed. */
static double lead(int peer, int bytes, int tag) {
    double seconds[MOST_TRIPS], spent = 0;
    int trips = -WARM_TRIPS, back;
    while (trips < LEAST_TRIPS || (trips < MOST_TRIPS && spent < (is_second_look ? 0.2 : 0.01))) {
        alarm(patience);
        const double start = MPI_Wtime();
        put(peer, bytes, tag);
        get(peer, &back);
        if (trips >= 0) spent += seconds[trips] = MPI_Wtime() - start;
        trips++;
    }
    put(peer, 0, STOP);
    qsort(seconds, (size_t)trips, sizeof *seconds, ascending);
    return seconds[is_second_look ? 0 : trips / 4];
}

static void answer(int peer) {
    int bytes, tag;
    alarm(patience);
    while ((tag = get(peer, &bytes)) != STOP) {
        put(peer, tag == ECHO ? bytes : 0, ECHO);
        alarm(patience);
    }
}

static void meet(int a, int b) {
    last_words_to = STDOUT_FILENO;
    snprintf(last_words, sizeof last_words, "stuck %d %d\n", a, b);
}

/* Each rank tells each other its name. A collective would hang on a dead link without showing which it is. */
static void greet(MPI_Request *sends, MPI_Request *receives) {
    const struct timespec nap = {0, 1000000};
    int unheard = ranks - 1, has_told = 0;
    sends[rank] = receives[rank] = MPI_REQUEST_NULL;
    for (int step = 1; step < ranks; step++) {
        const int peer = (rank + step) % ranks;
        MPI_Irecv(names[peer], NAME, MPI_CHAR, peer, GREETING, MPI_COMM_WORLD, &receives[peer]);
        MPI_Isend(names[rank], NAME, MPI_CHAR, peer, GREETING, MPI_COMM_WORLD, &sends[peer]);
    }
    for (double heard = MPI_Wtime(); unheard;) {
        int peer, has_come;
        MPI_Testany(ranks, receives, &peer, &has_come, MPI_STATUS_IGNORE);
        if (has_come) {
            if (has_told) printf("unstuck %d %d\n", rank, peer);
            unheard--;
            heard = MPI_Wtime();
            continue;
        }
        if (MPI_Wtime() - heard > patience) _exit(1);
        /* Early, since MPI ends the job once a connection fails. It counts only if the job does fail. */
        if (!has_told && MPI_Wtime() - heard > 1) {
            has_told = 1;
            for (peer = 0; peer < ranks; peer++) {
                if (receives[peer] != MPI_REQUEST_NULL) printf("stuck %d %d\n", rank, peer);
            }
        }
        nanosleep(&nap, NULL);
    }
    for (int peer = 0; peer < ranks; peer++) finish(&sends[peer], MPI_STATUS_IGNORE, 200);
}

/* Bandwidth is that of the slower direction, which an echo would average away. */
static void measure(int a, int b) {
    double back;
    int bytes;
    meet(a, b);
    if (rank == a) {
        const double empty = lead(b, 0, ECHO), there = lead(b, big, ACKNOWLEDGE);
        answer(b);
        get(b, &bytes);
        memcpy(&back, buffer, sizeof back);
        printf("pair %s %s %.4g %.5g\n", names[a], names[b], empty / 2 * 1e6,
               big / (there > back ? there : back) / 1e6);
    } else if (rank == b) {
        answer(a);
        answer(a);
        back = lead(a, big, ACKNOWLEDGE);
        memcpy(buffer, &back, sizeof back);
        put(a, sizeof back, RESULT);
    }
    alarm(0);
}

static void by_size(void) {
    meet(0, 1);
    for (int bytes = 0; bytes <= big; bytes = bytes ? bytes * 2 : 1) {
        if (rank == 0) printf("size %d %.4g\n", bytes, lead(1, bytes, ECHO) / 2 * 1e6);
        else answer(0);
    }
    alarm(0);
}

/* As in a tournament: the last seat stays, and the others go round. With an odd number, it is empty. */
static int in_rounds(void) {
    const int last = ranks - 1 + ranks % 2;
    for (int round = 0; round < last; round++) {
        int peer = rank == last ? round : (2 * round - rank + last) % last;
        if (peer == rank) peer = last;
        if (peer < ranks) measure(rank < peer ? rank : peer, rank < peer ? peer : rank);
        barrier();
    }
    return last;
}

static int in_turns(void) {
    for (int a = 0; a < ranks; a++) {
        for (int b = a + 1; b < ranks; b++) {
            measure(a, b);
            barrier();
        }
    }
    return ranks * (ranks - 1) / 2;
}

static int rank_of(const char *name) {
    for (int other = 0; other < ranks; other++) {
        if (!strcmp(names[other], name)) return other;
    }
    fprintf(stderr, "no rank is on %s\n", name);
    exit(1);
}

static int named_pairs(int count, char **pairs) {
    is_second_look = 1;
    for (int i = 0; i + 1 < count; i += 2) {
        measure(rank_of(pairs[i]), rank_of(pairs[i + 1]));
        barrier();
    }
    return count / 2;
}

static void name_interface(int socket, char name[NAME]) {
    struct sockaddr_in own = {0};
    socklen_t size = sizeof own;
    struct ifaddrs *all;
    if (getsockname(socket, (struct sockaddr *)&own, &size) || own.sin_family != AF_INET) return;
    if (getifaddrs(&all)) return;
    for (const struct ifaddrs *it = all; it; it = it->ifa_next) {
        struct sockaddr_in address;
        if (!it->ifa_addr || it->ifa_addr->sa_family != AF_INET) continue;
        memcpy(&address, it->ifa_addr, sizeof address);
        if (address.sin_addr.s_addr == own.sin_addr.s_addr) snprintf(name, NAME, "%s", it->ifa_name);
    }
    freeifaddrs(all);
}

/* MPI has no call that tells its transport, so this looks at where the bytes went. */
static void tell_transport(void) {
    DIR *files = opendir("/proc/self/fd");
    char interface[NAME] = "";
    double by_tcp = 0, most = 0;
    int has_rdma = 0;
    if (!files) return;
    for (const struct dirent *file; (file = readdir(files));) {
        char target[NAME] = "";
        struct tcp_info info = {0};
        socklen_t size = sizeof info;
        const int number = atoi(file->d_name);
        if (readlinkat(dirfd(files), file->d_name, target, NAME - 1) < 0) continue;
        has_rdma |= strstr(target, "/uverbs") || strstr(target, "/dev/hfi") || strstr(target, "/dev/cxi");
        if (getsockopt(number, IPPROTO_TCP, TCP_INFO, &info, &size)) continue;
        const double bytes = (double)info.tcpi_bytes_received;
        by_tcp += bytes;
        if (bytes > most) {
            most = bytes;
            name_interface(number, interface);
        }
    }
    closedir(files);
    if (by_tcp > received / 2) printf("transport %s tcp %s\n", names[rank], interface);
    else printf("transport %s %s\n", names[rank], has_rdma ? "rdma" : "other");
}

int main(int argc, char **argv) {
    const char *node = getenv("SLURMD_NODENAME");
    if (argc < 6 || !node) return 2;
    patience = (unsigned)atoi(argv[3]);
    signal(SIGALRM, give_up);
    alarm(patience);
    MPI_Init(&argc, &argv);
    alarm(0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != atoi(argv[2])) {
        fprintf(stderr, "the MPI ranks did not find each other; `--mpi` names another of Slurm's plugins\n");
        return 1;
    }
    big = atoi(argv[4]);
    naps = atoi(argv[5]);
    names = calloc((size_t)ranks, NAME);
    buffer = malloc((size_t)big);
    MPI_Request *greetings = calloc(2 * (size_t)ranks, sizeof(MPI_Request));
    if (!names || !buffer || !greetings) exit(1);
    memset(buffer, 1, (size_t)big);
    setvbuf(stdout, NULL, _IOLBF, 0);
    prctl(PR_SET_TIMERSLACK, 1UL);
    snprintf(names[rank], NAME, "%s", node);
    printf("rank %d %s\n", rank, node);
    greet(greetings, greetings + ranks);
    free(greetings);
    barrier();

    const double start = MPI_Wtime();
    int rounds = 1;
    if (!strcmp(argv[1], "sizes")) by_size();
    else if (!strcmp(argv[1], "rounds")) rounds = in_rounds();
    else if (!strcmp(argv[1], "turns")) rounds = in_turns();
    else rounds = named_pairs(argc - 6, argv + 6);
    if (rank == 0) {
        char library[MPI_MAX_LIBRARY_VERSION_STRING];
        int length;
        MPI_Get_library_version(library, &length);
        printf("rounds %d %.3f\n", rounds, MPI_Wtime() - start);
        printf("library %.*s\n", (int)strcspn(library, ",\n"), library);
    }
    tell_transport();
    barrier();
    MPI_Finalize();
    return 0;
}
