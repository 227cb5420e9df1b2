// Threads that block in known ways.
//
//   blocks deadlock    two threads take two locks in opposite orders, and the third waits for them;
//                      with a further argument, once standard input has ended
//   blocks threads     naps of 0.5 ms in one thread and of 5 ms in another
//   blocks functions   the same naps by turns in one thread
//   blocks short       naps of 0.1 ms and of 0.5 ms by turns in one thread
//   blocks stale       naps of 1 ms and of 5 ms by turns, whose stacks only a frame pointer tells
//   apart
//
// The naps go on for 1.5 s. It then prints the nanoseconds off the CPU in the shorter and the
// longer.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))

static pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold_one;
static long long deadline, shorter_ns, longer_ns;

static long long clock_ns(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

NAMED static void take_both(pthread_mutex_t *first, pthread_mutex_t *second)
{
	pthread_mutex_lock(first);
	if (pthread_barrier_wait(&both_hold_one) == PTHREAD_BARRIER_SERIAL_THREAD) {
		puts("stuck");
		fflush(stdout);
	}
	pthread_mutex_lock(second);
	pthread_mutex_unlock(second);
}

NAMED static void *deposit(void *unused)
{
	take_both(&a, &b);
	return unused;
}

NAMED static void *withdraw(void *unused)
{
	take_both(&b, &a);
	return unused;
}

static long long nap(int microseconds)
{
	long long cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID), wall = clock_ns(CLOCK_MONOTONIC);
	usleep(microseconds);
	wall = clock_ns(CLOCK_MONOTONIC) - wall;
	return wall - (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu);
}

NAMED static void shorter_nap(int microseconds)
{
	shorter_ns += nap(microseconds);
}

NAMED static void longer_nap(int microseconds)
{
	longer_ns += nap(microseconds);
}

/// Naps with its stack pointer at `floor`, and leaves what earlier calls wrote above that.
NAMED static long long nap_at(const char *floor, int microseconds)
{
	char gap[(char *)__builtin_frame_address(0) - floor];
	__asm__ volatile("" : : "r"(gap));
	return nap(microseconds);
}

NAMED static void shallow_nap(const char *floor)
{
	shorter_ns += nap_at(floor, 1000);
}

NAMED static void deep_nap(const char *floor)
{
	char room[512];
	__asm__ volatile("" : : "r"(room));
	longer_ns += nap_at(floor, 5000);
}

NAMED static void stale_naps(void)
{
	static void (*volatile const turns[])(const char *) = { deep_nap, shallow_nap };
	for (int turn = 0; clock_ns(CLOCK_MONOTONIC) < deadline; turn++)
		turns[turn % 2]((char *)__builtin_frame_address(0) - 2048);
}

/// Takes the two lengths, of which 0 leaves that nap out.
static void *naps(void *argument)
{
	const int *microseconds = argument;
	while (clock_ns(CLOCK_MONOTONIC) < deadline) {
		if (microseconds[0])
			shorter_nap(microseconds[0]);
		if (microseconds[1])
			longer_nap(microseconds[1]);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	static int shorter[] = { 500, 0 }, longer[] = { 0, 5000 }, both[] = { 500, 5000 },
		   brief[] = { 100, 500 };
	pthread_t first, second;
	deadline = clock_ns(CLOCK_MONOTONIC) + 1500000000;
	if (strcmp(mode, "deadlock") == 0) {
		if (argc > 2)
			getchar();
		pthread_barrier_init(&both_hold_one, NULL, 2);
		pthread_create(&first, NULL, deposit, NULL);
		pthread_create(&second, NULL, withdraw, NULL);
		pthread_join(first, NULL);
	} else if (strcmp(mode, "threads") == 0) {
		pthread_create(&first, NULL, naps, shorter);
		pthread_create(&second, NULL, naps, longer);
		pthread_join(first, NULL);
		pthread_join(second, NULL);
	} else if (strcmp(mode, "stale") == 0) {
		stale_naps();
	} else {
		naps(strcmp(mode, "short") == 0 ? brief : both);
	}
	printf("%lld %lld\n", shorter_ns, longer_ns);
	return 0;
}
