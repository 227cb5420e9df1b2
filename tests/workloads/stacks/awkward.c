/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Spends 50 ms of CPU time in each place that is awkward to unwind from.
 *
 * usage: awkward PLUGIN
 */
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "spin.h"

static KEPT void leaf(void)
{
	spin(50);
}

static KEPT int compare(const void *a, const void *b)
{
	leaf();
	return a < b;
}

static KEPT void through_libc(void)
{
	int pair[2] = { 0 };

	qsort(pair, 2, sizeof(*pair), compare);
}

static KEPT void through_vdso(void)
{
	clock_t end = clock() + CLOCKS_PER_SEC / 20;
	struct timespec now;

	while (clock() < end)
		for (int turn = 0; turn < 10000; turn++)
			clock_gettime(CLOCK_MONOTONIC, &now);
}

static KEPT void handler(int number)
{
	(void)number;
	leaf();
}

static KEPT void through_signal(int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };

	sigaction(SIGUSR1, &action, NULL);
	raise(SIGUSR1);
}

static KEPT void through_plugin(const char *path)
{
	void *plugin = dlopen(path, RTLD_NOW);

	if (!plugin)
		errx(1, "%s", dlerror());
	((void (*)(void))dlsym(plugin, "in_plugin"))();
	dlclose(plugin);
}

static KEPT void use(const void *first, const void *second)
{
	__asm__ volatile("" : : "r"(first), "r"(second) : "memory");
	leaf();
}

/* GCC describes this frame with a DWARF expression that reads memory. */
static KEPT void realigned(int length)
{
	_Alignas(64) char aligned[64] = { 0 };
	char variable[length];

	variable[0] = 0;
	use(aligned, variable);
}

/* Most pages of the array are never touched, so they cannot be copied. */
static KEPT void *sparse(void *unused)
{
	char array[40 << 10];

	array[0] = 0;
	use(array, unused);
	return NULL;
}

static KEPT void too_large(void)
{
	char array[100 << 10] = { 0 };

	use(array, NULL);
}

int main(int argc, char **argv)
{
	static char other_stack[1 << 16];
	stack_t other = { .ss_sp = other_stack, .ss_size = sizeof(other_stack) };
	pthread_t thread;

	if (argc != 2)
		errx(2, "usage: awkward PLUGIN");
	through_libc();
	through_vdso();
	through_signal(0);
	sigaltstack(&other, NULL);
	through_signal(SA_ONSTACK);
	through_plugin(argv[1]);
	realigned(argc);
	too_large();
	pthread_create(&thread, NULL, sparse, NULL);
	return pthread_join(thread, NULL);
}
