/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Two threads on one CPU, "ping" and "pong", wake each other through pipes.
 * Prints how often the kernel says that they were switched out.
 *
 * usage: ping-pong ROUNDS
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static int to_pong[2], to_ping[2];
static long rounds;

static void pass(int out, int in)
{
	char byte = 0;

	if (write(out, &byte, 1) != 1 || read(in, &byte, 1) != 1)
		err(1, "pipe");
}

static void *pong(void *unused)
{
	pthread_setname_np(pthread_self(), "pong");
	for (long round = 0; round < rounds; round++)
		pass(to_ping[1], to_pong[0]);
	return unused;
}

int main(int argc, char **argv)
{
	cpu_set_t one_cpu;
	struct rusage usage;
	pthread_t thread;

	if (argc != 2)
		errx(2, "usage: ping-pong ROUNDS");
	rounds = atol(argv[1]);
	CPU_ZERO(&one_cpu);
	CPU_SET(sched_getcpu(), &one_cpu);
	if (sched_setaffinity(0, sizeof(one_cpu), &one_cpu) || pipe(to_pong) || pipe(to_ping) ||
	    pthread_create(&thread, NULL, pong, NULL))
		errx(1, "cannot start");
	pthread_setname_np(pthread_self(), "ping");
	for (long round = 0; round < rounds; round++)
		pass(to_pong[1], to_ping[0]);
	pthread_join(thread, NULL);
	getrusage(RUSAGE_SELF, &usage);
	printf("%ld\n", usage.ru_nvcsw + usage.ru_nivcsw);
	return 0;
}
