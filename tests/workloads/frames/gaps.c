/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * gaps MS: a busy loop at 60 frames a second, which reads the clock and sums the gaps in its own
 * running. After a warm-up of half that time it measures for MS, and prints the percentage of its
 * time that was taken, that of a core which its parent used, and the most milliseconds that a frame
 * lost.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "swap.h"

#define FRAME_NS 16666667L

static long most_from_a_frame;

static long read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* Returns the nanoseconds in steps longer than `limit`. */
__attribute__((noipa)) static long run(long length, long limit, long *steps)
{
	long last = read_clock(CLOCK_MONOTONIC), taken = 0, before = 0;

	most_from_a_frame = 0;
	for (long end = last + length, frame = last; last < end; ++*steps) {
		if (last >= frame) {
			eglSwapBuffers(NULL, NULL);
			frame += FRAME_NS;
			if (taken - before > most_from_a_frame)
				most_from_a_frame = taken - before;
			before = taken;
		}
		long now = read_clock(CLOCK_MONOTONIC);

		taken += now - last > limit ? now - last : 0;
		last = now;
	}
	return taken;
}

int main(int argc, char **argv)
{
	long length = argc == 2 ? atol(argv[1]) * 1000000 : 0, steps = 0;
	clockid_t parent;

	if (length <= 0 || clock_getcpuclockid(getppid(), &parent))
		return 2;
	run(length / 2, 0, &steps);
	/* A gap is ten times the usual step, which emulation makes far longer. */
	long limit = 10 * (length / 2) / steps, before = read_clock(parent);
	long taken = run(length, limit, &steps), used = read_clock(parent) - before;

	printf("gaps %.4f %.4f %.4f\n", 100.0 * taken / length, 100.0 * used / length,
	       most_from_a_frame / 1e6);
	return 0;
}
