/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * late-loader LIBRARY: loads a copy of swap.c and deletes its file, then swaps 7 times in a child
 * that runs no other program, and 12 times itself.
 */
#include <dlfcn.h>
#include <err.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../probed.h"
#include "swap.h"

static void draw(void *library, int frames)
{
	__typeof__(eglSwapBuffers) *swap = dlsym(library, "eglSwapBuffers");

	if (!swap)
		errx(1, "%s", dlerror());
	await_probe(swap);
	/* As long as a real driver takes to set up. */
	usleep(300000);
	for (int frame = 0; frame < frames; frame++) {
		usleep(5000);
		swap(NULL, NULL);
	}
}

int main(int argc, char **argv)
{
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
	pid_t child;

	if (!library || unlink(argv[1]))
		errx(2, "usage: late-loader LIBRARY");
	child = fork();
	if (child < 0)
		err(1, "fork");
	draw(library, child ? 12 : 7);
	wait(NULL);
	return 0;
}
