/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Submits scripted jobs to a mock GPU and records what really happened. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../gpu.h"

#define MAX_LIST    64
#define MAX_THREADS 64
#define MAX_JOBS    10000000
#define MAX_US	    1000000000
#define NS_PER_US   1000ULL
#define MIB	    (UINT64_C(1) << 20)
#define NO_WAIT	    GPU_WAIT_PATHS

static const char usage[] =
	"usage: gpu-load [OPTION...]      Lists are separated by commas, and cycled job by job.\n"
	"  --node PATH          default /dev/dri/renderD128\n"
	"  --engines LIST       indices; default 0\n"
	"  --jobs N             for each thread; default 10\n"
	"  --lengths-us LIST    microseconds, hang or fault; default 1000\n"
	"  --in-flight N        at N unfinished jobs, wait for the oldest; default 1\n"
	"  --wait LIST          driver (default), syncobj, timeline, sync-file, dma-buf or none\n"
	"  --gap-us N           sleep before each submission but the first\n"
	"  --period-us N        submit on a fixed beat\n"
	"  --delay-us N         sleep between opening the node and the first submission\n"
	"  --chain              each job depends on the one before\n"
	"  --through KIND       with --chain: depend through a timeline or a merged fence\n"
	"  --threads N          each with its own handle; default: the main thread alone\n"
	"  --vram-mib LIST      create these buffers first; each job needs the next of them\n"
	"  --jobs-tsv FILE      append the job record; - is standard output\n"
	"  --waits-tsv FILE     append the wait record\n"
	"  --buffers-tsv FILE   append the buffer record\n";

struct list {
	uint32_t items[MAX_LIST];
	unsigned count;
};

static struct {
	const char *node, *jobs_tsv, *waits_tsv, *buffers_tsv;
	struct list engines, lengths_us, waits, vram_mib;
	uint32_t jobs, in_flight, gap_us, period_us, delay_us, threads;
	bool chain;
	enum gpu_container container;
} options = {
	.node = "/dev/dri/renderD128",
	.engines = { { 0 }, 1 },
	.lengths_us = { { 1000 }, 1 },
	.waits = { { GPU_WAIT_DRIVER }, 1 },
	.jobs = 10,
	.in_flight = 1,
};

static uint32_t parse_number(const char *text, uint32_t least, uint32_t most)
{
	char *end;
	unsigned long long number = strtoull(text, &end, 10);

	if (end == text || *end || number < least || number > most)
		errx(2, "'%s' is not a number from %u to %u", text, least, most);
	return number;
}

static uint32_t parse_engine(const char *text)
{
	return parse_number(text, 0, MAX_LIST);
}

static uint32_t parse_mib(const char *text)
{
	return parse_number(text, 1, 1024);
}

static uint32_t parse_length(const char *text)
{
	if (!strcmp(text, "hang"))
		return GPU_HANG;
	if (!strcmp(text, "fault"))
		return GPU_FAULT;
	return parse_number(text, 0, MAX_US);
}

static uint32_t parse_wait(const char *text)
{
	for (uint32_t path = 0; path < GPU_WAIT_PATHS; path++)
		if (!strcmp(text, gpu_wait_path_names[path]))
			return path;
	if (strcmp(text, "none"))
		errx(2, "'%s' is not a wait path: see --help", text);
	return NO_WAIT;
}

static enum gpu_container parse_container(const char *text)
{
	if (!strcmp(text, "timeline"))
		return GPU_CONTAINER_TIMELINE;
	if (strcmp(text, "merged"))
		errx(2, "'%s' is neither timeline nor merged", text);
	return GPU_CONTAINER_MERGED;
}

static struct list parse_list(char *text, uint32_t (*parse_item)(const char *))
{
	struct list list = { 0 };

	for (char *item; (item = strsep(&text, ","));) {
		if (list.count == MAX_LIST)
			errx(2, "a list has at most %d items", MAX_LIST);
		list.items[list.count++] = parse_item(item);
	}
	return list;
}

static void parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "node", required_argument, NULL, 'n' },
		{ "engines", required_argument, NULL, 'e' },
		{ "jobs", required_argument, NULL, 'j' },
		{ "lengths-us", required_argument, NULL, 'l' },
		{ "in-flight", required_argument, NULL, 'f' },
		{ "wait", required_argument, NULL, 'w' },
		{ "gap-us", required_argument, NULL, 'g' },
		{ "period-us", required_argument, NULL, 'p' },
		{ "delay-us", required_argument, NULL, 'd' },
		{ "chain", no_argument, NULL, 'c' },
		{ "through", required_argument, NULL, 'T' },
		{ "threads", required_argument, NULL, 't' },
		{ "vram-mib", required_argument, NULL, 'v' },
		{ "jobs-tsv", required_argument, NULL, 'J' },
		{ "waits-tsv", required_argument, NULL, 'W' },
		{ "buffers-tsv", required_argument, NULL, 'B' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		switch (option) {
			/* clang-format off */
		case 'n': options.node = optarg; break;
		case 'e': options.engines = parse_list(optarg, parse_engine); break;
		case 'j': options.jobs = parse_number(optarg, 1, MAX_JOBS); break;
		case 'l': options.lengths_us = parse_list(optarg, parse_length); break;
		case 'f': options.in_flight = parse_number(optarg, 1, MAX_JOBS); break;
		case 'w': options.waits = parse_list(optarg, parse_wait); break;
		case 'g': options.gap_us = parse_number(optarg, 0, MAX_US); break;
		case 'p': options.period_us = parse_number(optarg, 0, MAX_US); break;
		case 'd': options.delay_us = parse_number(optarg, 0, MAX_US); break;
		case 'c': options.chain = true; break;
		case 'T': options.container = parse_container(optarg); break;
		case 't': options.threads = parse_number(optarg, 1, MAX_THREADS); break;
		case 'v': options.vram_mib = parse_list(optarg, parse_mib); break;
		case 'J': options.jobs_tsv = optarg; break;
		case 'W': options.waits_tsv = optarg; break;
		case 'B': options.buffers_tsv = optarg; break;
		case 'h': fputs(usage, stdout); exit(0);
		default: fputs(usage, stderr); exit(2);
			/* clang-format on */
		}
	}
	if (optind < argc)
		errx(2, "unexpected argument '%s': see --help", argv[optind]);
}

static uint32_t cycled(const struct list *list, uint32_t index)
{
	return list->items[index % list->count];
}

/* Buffer i was created between times_ns[i] and times_ns[i + 1]. */
static void write_buffers(const uint64_t *times_ns)
{
	FILE *record = gpu_open_record(options.buffers_tsv, "pid\tbytes\tbegin_ns\tend_ns");

	for (unsigned i = 0; i < options.vram_mib.count; i++)
		fprintf(record, "%d\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\n", getpid(),
			options.vram_mib.items[i] * MIB, times_ns[i], times_ns[i + 1]);
	gpu_close_record(record, options.buffers_tsv);
}

static struct list create_buffers(struct gpu *gpu)
{
	struct list buffers = { .count = options.vram_mib.count };
	uint64_t times_ns[MAX_LIST + 1] = { gpu_now_ns() };

	for (unsigned i = 0; i < buffers.count; i++) {
		buffers.items[i] = gpu_create_vram_buffer(gpu, options.vram_mib.items[i] * MIB);
		times_ns[i + 1] = gpu_now_ns();
	}
	if (options.buffers_tsv)
		write_buffers(times_ns);
	return buffers;
}

static void wait_for(struct gpu_job **jobs, uint32_t index)
{
	uint32_t path = cycled(&options.waits, index);

	if (path != NO_WAIT)
		gpu_wait(jobs[index], path);
}

/* Keeps the threads' periods in step, however long each takes to open the device. */
static pthread_barrier_t opened;

static void *run_load(void *unused)
{
	struct gpu *gpu = gpu_open(options.node);
	struct list buffers = create_buffers(gpu);
	struct gpu_job **jobs = calloc(options.jobs, sizeof(*jobs));
	uint64_t first_ns;
	uint32_t waited = 0;

	if (!jobs)
		err(1, "calloc");
	gpu_depend_through(gpu, options.container);
	pthread_barrier_wait(&opened);
	first_ns = gpu_now_ns() + options.delay_us * NS_PER_US;
	for (uint32_t i = 0; i < options.jobs; i++) {
		if (i == 0 ? options.delay_us : options.period_us)
			gpu_sleep_until(first_ns + i * NS_PER_US * options.period_us);
		if (i > 0 && options.gap_us)
			gpu_sleep_until(gpu_now_ns() + options.gap_us * NS_PER_US);
		if (buffers.count)
			gpu_use_buffer(gpu, cycled(&buffers, i));
		jobs[i] =
			gpu_submit(gpu, cycled(&options.engines, i), cycled(&options.lengths_us, i),
				   options.chain && i > 0 ? jobs[i - 1] : NULL);
		if (i + 1 - waited == options.in_flight)
			wait_for(jobs, waited++);
	}
	while (waited < options.jobs)
		wait_for(jobs, waited++);

	gpu_close(gpu, options.jobs_tsv, options.waits_tsv);
	free(jobs);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[MAX_THREADS];

	parse_options(argc, argv);
	pthread_barrier_init(&opened, NULL, options.threads ? options.threads : 1);
	if (!options.threads)
		run_load(NULL);
	for (uint32_t i = 0; i < options.threads; i++)
		if ((errno = pthread_create(&threads[i], NULL, run_load, NULL)))
			err(1, "pthread_create");
	for (uint32_t i = 0; i < options.threads; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
