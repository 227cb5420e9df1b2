/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Presents ten frames. Prints for each the last time inside the present and the first after it. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "../probed.h"
#include "swap.h"

#define FRAMES 10

static long long inside;

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((noipa)) unsigned eglSwapBuffers(void *display, void *surface)
{
	usleep(2000);
	inside = now();
	return display == surface;
}

int main(void)
{
	await_probe(eglSwapBuffers);
	/* The probes on returns follow the one on the entry. */
	usleep(300000);
	for (int frame = 0; frame < FRAMES; frame++) {
		eglSwapBuffers(NULL, NULL);
		printf("swap %lld %lld\n", inside, now());
	}
	return 0;
}
