/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * stutter SEED IN_FLIGHT block|spin ROUNDS RECORD: draws frames of about 100 ms on a mock GPU, and
 * makes one late for each of seven causes, ROUNDS times, in a random order and at random places.
 * Needs root, two CPUs and frames/swap.c. Appends a line for each frame to RECORD.
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../frames/swap.h"
#include "../../probed.h"
#include "../backend.h"

/* Tests look for these functions in stacks. */
#define NAMED __attribute__((noipa, optimize("no-optimize-sibling-calls"))) static

#define NODE	      "/dev/dri/renderD128"
#define FRAME_US      100000
#define CPU_US	      30000
#define WARM_UP	      12
#define MAX_IN_FLIGHT 3
#define MAX_ROUNDS    16
#define SHORTEST_GAP  4

enum cause { NONE, CPU, PREEMPTED, LOCK, IO, GPU, CONTENTION, DEPENDENCY, CAUSES };
enum { GFX, COMPUTE };

static const char *const cause_names[CAUSES] = {
	"-", "cpu", "preempted", "lock", "io", "gpu", "gpu-contention", "gpu-dependency",
};

/* A thread or a process that does its part for as long as it is asked to. */
struct helper {
	int ask[2], answer[2];
};

static struct helper hog, rival, disk, rebuilder;
static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu *gpu;

static void tell(int fd, uint32_t us)
{
	if (write(fd, &us, sizeof(us)) != sizeof(us))
		err(1, "write");
}

static uint32_t hear(int fd)
{
	uint32_t us = 0;

	if (read(fd, &us, sizeof(us)) < 0)
		err(1, "read");
	return us;
}

static void ask_and_wait(const struct helper *helper, uint32_t us)
{
	tell(helper->ask[1], us);
	hear(helper->answer[0]);
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "sched_setaffinity");
}

static void burn(uint32_t us)
{
	for (uint64_t end = gpu_now_ns() + us * 1000ULL; gpu_now_ns() < end;)
		for (volatile int i = 0; i < 5000; i++)
			;
}

static void run_hog(void)
{
	pin(0);
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		err(1, "sched_setscheduler");
	tell(hog.answer[1], 1);
	for (uint32_t us; (us = hear(hog.ask[0]));)
		burn(us);
}

static void run_rival(void)
{
	struct gpu *own = gpu_open(NODE);

	tell(rival.answer[1], 1);
	for (uint32_t us; (us = hear(rival.ask[0]));) {
		gpu_submit(own, GFX, us, NULL);
		tell(rival.answer[1], 1);
	}
	gpu_close(own, NULL, NULL);
}

static void run_disk(void)
{
	tell(disk.answer[1], 1);
	for (uint32_t us; (us = hear(disk.ask[0]));) {
		usleep(us);
		tell(disk.answer[1], 1);
	}
}

NAMED void *rebuild_cache(void *unused)
{
	for (uint32_t us; (us = hear(rebuilder.ask[0]));) {
		pthread_mutex_lock(&cache_lock);
		tell(rebuilder.answer[1], 1);
		burn(us);
		pthread_mutex_unlock(&cache_lock);
	}
	return unused;
}

static void open_pipes(struct helper *helper)
{
	if (pipe(helper->ask) || pipe(helper->answer))
		err(1, "pipe");
}

static void start_process(struct helper *helper, const char *name, void (*run)(void))
{
	pid_t child;

	open_pipes(helper);
	child = fork();
	if (child < 0)
		err(1, "fork");
	if (!child) {
		prctl(PR_SET_NAME, name);
		run();
		_exit(0);
	}
	close(helper->answer[1]);
	hear(helper->answer[0]);
}

NAMED void update_world(void)
{
	burn(CPU_US);
}

NAMED void find_paths(uint32_t us)
{
	burn(us);
}

NAMED void look_up_cache(uint32_t us)
{
	ask_and_wait(&rebuilder, us);
	pthread_mutex_lock(&cache_lock);
	pthread_mutex_unlock(&cache_lock);
}

NAMED void load_texture(uint32_t us)
{
	if (us % 2)
		usleep(us);
	else
		ask_and_wait(&disk, us);
}

NAMED struct gpu_job *draw_scene(uint32_t us, struct gpu_job *after)
{
	return gpu_submit(gpu, GFX, us, after);
}

NAMED struct gpu_job *draw_explosion(uint32_t us)
{
	return gpu_submit(gpu, GFX, us, NULL);
}

NAMED struct gpu_job *simulate_cloth(uint32_t us)
{
	return gpu_submit(gpu, COMPUTE, us, NULL);
}

NAMED void spin_until_done(struct gpu_job *job)
{
	while (!gpu->backend->collect(job))
		;
}

static struct gpu_job *draw(enum cause cause, uint32_t extra_us, int in_flight)
{
	uint32_t job_us = in_flight ? FRAME_US : FRAME_US - CPU_US;
	struct gpu_job *cloth = NULL;

	if (cause == CPU)
		find_paths(extra_us);
	else if (cause == PREEMPTED)
		tell(hog.ask[1], extra_us);
	else if (cause == LOCK)
		look_up_cache(extra_us);
	else if (cause == IO)
		load_texture(extra_us);
	update_world();
	if (cause == CONTENTION)
		ask_and_wait(&rival, extra_us);
	else if (cause == DEPENDENCY)
		cloth = simulate_cloth(extra_us + in_flight * FRAME_US);
	return cause == GPU ? draw_explosion(job_us + extra_us) : draw_scene(job_us, cloth);
}

/* Returns the number of frames. */
static int plan_frames(enum cause *plan, int rounds)
{
	int count = WARM_UP;

	while (rounds--) {
		enum cause order[CAUSES - 1] = { NONE };

		for (int i = 0; i < CAUSES - 1; i++) {
			int j = random() % (i + 1);

			order[i] = order[j];
			order[j] = i + 1;
		}
		for (int i = 0; i < CAUSES - 1; i++) {
			plan[count] = order[i];
			count += SHORTEST_GAP + random() % 2;
		}
	}
	return count;
}

int main(int argc, char **argv)
{
	enum { MAX_FRAMES = WARM_UP + MAX_ROUNDS * CAUSES * (SHORTEST_GAP + 1) };
	static enum cause plan[MAX_FRAMES];
	static struct gpu_job *jobs[MAX_FRAMES];
	static uint64_t ends[MAX_FRAMES];
	int in_flight = argc == 6 ? atoi(argv[2]) : -1, rounds = argc == 6 ? atoi(argv[4]) : 0;
	int frames;
	pthread_t thread;
	FILE *record;

	if (in_flight < 0 || in_flight > MAX_IN_FLIGHT || rounds < 1 || rounds > MAX_ROUNDS)
		errx(2, "usage: stutter SEED IN_FLIGHT block|spin ROUNDS RECORD");
	srandom(atoi(argv[1]));
	frames = plan_frames(plan, rounds);
	pin(1);
	start_process(&hog, "hog", run_hog);
	start_process(&rival, "rival", run_rival);
	start_process(&disk, "disk", run_disk);
	open_pipes(&rebuilder);
	if (pthread_create(&thread, NULL, rebuild_cache, NULL))
		errx(1, "pthread_create");
	pin(0);
	gpu = gpu_open(NODE);
	await_probe(eglSwapBuffers);
	/* As long as a real driver takes to set up. */
	usleep(500000);

	for (int frame = 0; frame < frames; frame++) {
		jobs[frame] = draw(plan[frame], 200000 + random() % 60000, in_flight);
		if (frame >= in_flight && !strcmp(argv[3], "spin"))
			spin_until_done(jobs[frame - in_flight]);
		else if (frame >= in_flight)
			gpu_wait(jobs[frame - in_flight], random() % GPU_WAIT_PATHS);
		ends[frame] = gpu_now_ns();
		eglSwapBuffers(NULL, NULL);
	}

	record = gpu_open_record(argv[5], "pid\tindex\tduration_ns\tplanted");
	for (int frame = 1; frame < frames; frame++)
		fprintf(record, "%d\t%d\t%lu\t%s\n", getpid(), frame, ends[frame] - ends[frame - 1],
			cause_names[plan[frame]]);
	gpu_close_record(record, argv[5]);
	tell(hog.ask[1], 0);
	tell(rival.ask[1], 0);
	tell(disk.ask[1], 0);
	while (wait(NULL) > 0)
		;
	gpu_close(gpu, NULL, NULL);
	return 0;
}
