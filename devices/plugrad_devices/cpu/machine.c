/* Runs the programs of assembly.py, and owns the one pool of threads that share their launches. */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

typedef void Function(const long *numbers, long first, long last, char **operands, long *faults);

/* As in assembly.py. */
enum { END, LAUNCH, MOVE, SWAP, COPY, LOAD_BOOL, LOAD_INT, JUMP, JUMP_IF_ZERO };
enum { FAULTS = 0, RESUME = 3, ARENA = 4, ZERO = 5, ARRAYS = 6 };
enum { DONE, FAULTED, PAUSED };

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* A launch is: LAUNCH, its length, rows, rows of a block, whether to share it, and its tasks. A task
   is: its function, its units in a row, the counts of its operands and numbers, and then those. */
static void run_block(const long *launch, long *registers, long block) {
    long rows = launch[2], first = block * launch[3];
    long last = first + launch[3] < rows ? first + launch[3] : rows;
    for (const long *task = launch + 5; task < launch + launch[1];) {
        long count = task[2];
        char *operands[count + 1];
        for (long k = 0; k < count; k++)
            operands[k] = (char *)registers[task[4 + 2 * k]] + task[5 + 2 * k];
        const long *numbers = task + 4 + 2 * count;
        ((Function *)task[0])(numbers, first * task[1], last * task[1], operands, registers + FAULTS);
        task = numbers + task[3];
    }
}

/* Each thread has a range of blocks, the same part of every launch, so that it finds its rows in
   its own cache. It takes them from the front, and then takes from the back of the others'. A range
   is one word, and a block is claimed before the launch is looked at, so a late thread does no harm. */
enum { MOST_THREADS = 256 };
static struct { _Alignas(64) atomic_ulong ends; } ranges[MOST_THREADS];
static _Alignas(64) atomic_long unfinished;
static _Alignas(64) atomic_long launches;
static atomic_int sleepers, is_busy;
static int threads = 1, started;
static const long *shared_launch;
static long *shared_registers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

static void take_blocks(int own) {
    for (int turn = 0; turn < threads; turn++) {
        atomic_ulong *ends = &ranges[(own + turn) % threads].ends;
        for (unsigned long seen = *ends; (seen & 0xffffffff) < seen >> 32; seen = *ends) {
            if (!atomic_compare_exchange_weak(ends, &seen, turn ? seen - (1UL << 32) : seen + 1))
                continue;
            run_block(shared_launch, shared_registers, turn ? (seen >> 32) - 1 : seen & 0xffffffff);
            unfinished--;
        }
    }
}

static void relax(long round) {
    if (round % 256 == 255) sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Waking a thread takes longer than many launches, so it first spins for as long as Python takes
   between two ops. */
static void *serve(void *own) {
    for (long seen = 0;;) {
        long since = nanoseconds();
        for (long round = 0; launches == seen; round++) {
            relax(round);
            if (round % 64 || nanoseconds() - since < 1000000) continue;
            pthread_mutex_lock(&lock);
            sleepers++;
            while (launches == seen) pthread_cond_wait(&wake, &lock);
            sleepers--;
            pthread_mutex_unlock(&lock);
        }
        seen = launches;
        take_blocks((int)(long)own);
    }
    return 0;
}

static void after_fork(void) {
    started = 0;
    sleepers = 0;
    is_busy = 0;
    for (int i = 0; i < threads; i++) ranges[i].ends = 0;
    pthread_mutex_init(&lock, 0);
    pthread_cond_init(&wake, 0);
}

void prepare(int count) {
    threads = count < MOST_THREADS ? count : MOST_THREADS;
    pthread_atfork(0, 0, after_fork);
}

/* If a thread cannot be started, the others take its blocks. Signals are for Python's threads. */
static void start_threads(void) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 << 20);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    for (long own = 1; own < threads; own++) pthread_create(&thread, &attributes, serve, (void *)own);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, 0);
    started = 1;
}

static void run_launch(const long *launch, long *registers) {
    long blocks = (launch[2] + launch[3] - 1) / launch[3];
    if (!launch[4] || threads == 1 || atomic_exchange(&is_busy, 1)) {
        for (long block = 0; block < blocks; block++) run_block(launch, registers, block);
        return;
    }
    if (!started) start_threads();
    shared_launch = launch;
    shared_registers = registers;
    unfinished = blocks;
    for (long i = 0; i < threads; i++)
        ranges[i].ends = (blocks * (i + 1) / threads) << 32 | blocks * i / threads;
    launches++;
    if (sleepers) {
        pthread_mutex_lock(&lock);
        pthread_cond_broadcast(&wake);
        pthread_mutex_unlock(&lock);
    }
    take_blocks(0);
    for (long round = 0; unfinished; round++) relax(round);
    is_busy = 0;
}

/* `arrays` is a Python tuple of NumPy arrays, of which the first holds the registers and the arena.
   ctypes takes a microsecond to give an address, so they are read from the objects. The program
   starts with where a tuple's items and an array's address are, the count of the arrays, and the
   bytes of the registers. A long loop pauses now and then, so that Python can hear a signal. */
int run(const long *program, char *arrays, int resumes) {
    char **items = (char **)(arrays + program[0]);
    long *registers = *(long **)(items[0] + program[1]);
    if (!resumes) {
        registers[FAULTS] = registers[ZERO] = 0;
        registers[RESUME] = 4;
        registers[ARENA] = ((long)registers + program[3] + 63) & -64L;
        for (long k = 1; k < program[2]; k++) registers[ARRAYS + k - 1] = *(long *)(items[k] + program[1]);
    }
    long since = 0;
    for (const long *at = program + registers[RESUME];;) {
        switch (at[0]) {
        case END:
            return DONE;
        case LAUNCH:
            run_launch(at, registers);
            if (registers[FAULTS]) return FAULTED;
            at += at[1];
            break;
        case MOVE:
            registers[at[1]] = registers[at[2]] + at[3];
            at += 4;
            break;
        case SWAP: {
            long first = registers[at[1]];
            registers[at[1]] = registers[at[2]];
            registers[at[2]] = first;
            at += 3;
            break;
        }
        case COPY:
            memcpy((char *)registers[at[1]] + at[2], (char *)registers[at[3]] + at[4], at[5]);
            at += 6;
            break;
        case LOAD_BOOL:
        case LOAD_INT: {
            const char *from = (char *)registers[at[2]] + at[3];
            registers[at[1]] = at[0] == LOAD_BOOL ? *from : *(const int *)from;
            at += 4;
            break;
        }
        case JUMP_IF_ZERO:
            at = registers[at[2]] ? at + 3 : program + at[1];
            break;
        case JUMP:
            at = program + at[1];
            since = since ? since : nanoseconds();
            if (nanoseconds() - since < 50000000) break;
            registers[RESUME] = at - program;
            return PAUSED;
        }
    }
}
