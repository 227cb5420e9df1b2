/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Writes markers to ftrace around a GPU job, and prints the times before and after each write.
 * With a count, writes that many long markers instead.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../gpu.h"

#define NS_PER_MS 1000000ULL

static int marker_file;

/* Fails while tracing is off, which programs ignore. */
static int put(const char *text)
{
	return write(marker_file, text, strlen(text)) > 0;
}

static void mark(const char *label, const char *text)
{
	uint64_t before_ns = gpu_now_ns();

	put(text);
	printf("%s\t%" PRIu64 "\t%" PRIu64 "\n", label, before_ns, gpu_now_ns());
}

static void nap(void)
{
	gpu_sleep_until(gpu_now_ns() + 20 * NS_PER_MS);
}

static void *finish_elsewhere(void *unused)
{
	mark("load.end", "F|1|load|7");
	mark("handed over.end", "(end_ctx=9)");
	return unused;
}

static void play(const char *node)
{
	struct gpu *gpu = gpu_open(node);
	pthread_t helper;

	mark("load.start", "S|1|load|7");
	mark("handed over.start", "handed over (begin_ctx=9)");
	if (pthread_create(&helper, NULL, finish_elsewhere, NULL) || pthread_join(helper, NULL))
		errx(1, "cannot run a thread");

	mark("frame.start", "B|1|frame\n");
	mark("draw.start", "draw (begin_ctx=1)");
	gpu_wait(gpu_submit(gpu, 0, 300000, NULL), GPU_WAIT_DRIVER);
	mark("draw.end", "draw (end_ctx=1)");
	mark("crossing.start", "crossing (begin_ctx=2)");
	mark("late.start", "late (begin_ctx=3)");
	nap();
	mark("crossing.end", "(end_ctx=2)");
	nap();
	/* Begins in the middle of the sleep. */
	mark("timed.end", "timed (lduration=-10000000)");
	mark("late.end", "(end_ctx=3)");
	mark("frame.end", "E|1\n");

	mark("plain words.start", "plain words\n");
	mark("triangles", "C|1|triangles|42");
	mark("unfinished.start", "B|1|unfinished");
	gpu_close(gpu, NULL, NULL);
}

int main(int argc, char **argv)
{
	static char text[1000];

	if (argc != 2)
		errx(2, "usage: markers NODE|COUNT");
	marker_file = open("/sys/kernel/tracing/trace_marker", O_WRONLY);
	if (marker_file < 0)
		err(1, "trace_marker");
	if (argv[1][0] == '/')
		play(argv[1]);
	memset(text, 'x', sizeof(text) - 1);
	for (int left = atoi(argv[1]); left > 0; left--)
		if (!put(text))
			err(1, "write");
	return 0;
}
