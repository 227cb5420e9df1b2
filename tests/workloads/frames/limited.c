/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * limited OVERRUNS: a game whose limiter sleeps after each present until the next tick of 50 ms.
 * Its frames nearly fill a tick. Every tenth also runs find_paths, and so ends just after the tick,
 * and the next one also runs tidy_up, which fits. Prints the time of each such next frame's
 * present.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "../probed.h"
#include "swap.h"

#define MS    1000000LL
#define TICK  (50 * MS)
#define EVERY 10

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

#define WORK(name, ms)                                                                             \
	static __attribute__((noipa)) void name(void)                                              \
	{                                                                                          \
		for (long long end = now() + (ms) * MS; now() < end;)                              \
			;                                                                          \
	}

WORK(simulate, 38)
WORK(find_paths, 16)
WORK(tidy_up, 5)

static __attribute__((noipa)) void limit(void)
{
	long long tick = (now() / TICK + 1) * TICK;
	struct timespec until = { tick / (1000 * MS), tick % (1000 * MS) };

	clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: limited OVERRUNS");
	await_probe(eglSwapBuffers);
	for (int frame = 0; frame < atoi(argv[1]) * EVERY + EVERY / 2; frame++) {
		limit();
		simulate();
		if (frame % EVERY == EVERY - 1)
			find_paths();
		if (frame % EVERY == 0 && frame) {
			tidy_up();
			printf("%lld\n", now());
		}
		eglSwapBuffers(NULL, NULL);
	}
	return 0;
}
