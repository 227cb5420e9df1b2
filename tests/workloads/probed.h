/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef PROBED_H
#define PROBED_H

#include <unistd.h>

/* A probe is a breakpoint. Waiting for it, up to 20 s, loses no first calls on a busy machine. */
static inline void await_probe(const void *function)
{
	for (int tries = 0; tries < 2000; tries++) {
		if (*(const volatile unsigned char *)function == 0xcc)
			return;
		usleep(10000);
	}
}

#endif
