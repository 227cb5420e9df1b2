/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Preloaded into glmark2, which looks for X events once a frame: adds a byte to the file $FRAMES
 * for each. Its swap function is out of reach, as it gets that from dlsym.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

int XPending(void *display)
{
	static int (*real)(void *), frames;

	if (!real) {
		real = dlsym(RTLD_NEXT, "XPending");
		frames = creat(getenv("FRAMES"), 0600);
	}
	if (write(frames, "", 1) != 1)
		err(1, "$FRAMES");
	return real(display);
}
