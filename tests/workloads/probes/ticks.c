/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * ticks SCENARIO LIBRARY: calls eglSwapBuffers in a copy of swap.c about every millisecond, inside
 * a scope, and prints the clock before and after each call.
 */
#define GPUTRACE_IMPLEMENTATION
#include "../../../sdk/gputrace.h"

#include <dlfcn.h>
#include <err.h>
#include <sys/wait.h>

#include "../frames/swap.h"

static const char *library;

__attribute__((noipa)) static void tick(long count)
{
	__typeof__(eglSwapBuffers) *swap = dlsym(dlopen(library, RTLD_NOW), "eglSwapBuffers");

	for (; count; count--) {
		GPUTRACE_SCOPE("test", "tick");
		unsigned long before = gt_boottime();

		swap(NULL, NULL);
		printf("%lu %lu\n", before, (unsigned long)gt_boottime());
		usleep(1000);
	}
}

static pthread_t previous;
static long threads_left, ticks_each;

/* Waits until the thread before it has exited, ticks, and starts the next. */
static void *relay(void *unused)
{
	pthread_t next;

	pthread_join(previous, NULL);
	tick(ticks_each);
	previous = pthread_self();
	if (--threads_left)
		pthread_create(&next, NULL, relay, NULL);
	return unused;
}

static void leave_to(long threads, long ticks)
{
	pthread_t next;

	previous = pthread_self();
	threads_left = threads;
	ticks_each = ticks;
	pthread_create(&next, NULL, relay, NULL);
	pthread_exit(NULL);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: ticks SCENARIO LIBRARY");
	library = argv[2];
	setlinebuf(stdout);
	if (!strcmp(argv[1], "forever"))
		tick(-1);
	if (!strcmp(argv[1], "forever-without-main"))
		leave_to(1, -1);
	if (!strcmp(argv[1], "relay"))
		leave_to(3, 200);
	/* Under emulation, a hand-over on Linux 6.1 can take a second. */
	if (!strcmp(argv[1], "long-relay"))
		leave_to(3, 1500);
	/* One child is gone before it can get probes, and one is not. */
	tick(50);
	for (int ticks = 1; ticks <= 50; ticks += 49) {
		if (!fork()) {
			tick(ticks);
			_exit(0);
		}
		wait(NULL);
	}
	return 0;
}
