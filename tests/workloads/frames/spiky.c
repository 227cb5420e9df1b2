/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * spiky SPIKES EVERY SPIKE_MS [NAME]: presents light frames of 20 ms, every EVERY-th of which
 * sleeps for SPIKE_MS instead. A negative SPIKE_MS adds that much work to the usual frame. With
 * SPIKES 0 it never ends. Prints each frame's end and length in ns.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "../probed.h"
#include "swap.h"

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static __attribute__((noipa)) void simulate(void)
{
	for (volatile int step = 0; step < 400000; step++)
		;
}

static __attribute__((noipa)) void load_level(int ms)
{
	if (usleep(ms * 1000))
		err(1, "usleep");
}

static __attribute__((noipa)) void find_paths(int ms)
{
	for (long long end = now() + ms * 1000000LL; now() < end;)
		;
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "usage: spiky SPIKES EVERY SPIKE_MS [NAME]");
	int spikes = atoi(argv[1]), every = atoi(argv[2]), spike_ms = atoi(argv[3]);

	if (argc > 4)
		prctl(PR_SET_NAME, argv[4]);
	await_probe(eglSwapBuffers);
	long long last = now();
	for (int frame = 0; !spikes || frame < spikes * every + every / 2; frame++) {
		simulate();
		int ms = frame && frame % every == 0 ? spike_ms : 0;
		if (ms > 0)
			load_level(ms);
		else
			usleep(19000);
		if (ms < 0)
			find_paths(-ms);
		long long time = now();
		eglSwapBuffers(NULL, NULL);
		printf("%lld %lld\n", time, time - last);
		last = time;
	}
	return 0;
}
