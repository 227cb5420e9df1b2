/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Gives the GPU three times as much work from draw_scene as from draw_overlay.
 * With `helper`, another thread makes the ioctl, as Mesa's submit thread does.
 * With `held`, that thread must first wait for a mutex, which a third one frees.
 * With `held-pi`, the mutex has priority inheritance.
 * With `held-kernel`, the helper first sleeps uninterruptibly, as it would for a kernel lock.
 * With `rivals`, each caller has a thread that makes its own ioctls, and the two share a mutex.
 *
 * usage: two-callers NODE direct|helper|held|held-pi|held-kernel|rivals JOBS_TSV
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdbool.h>
#include <string.h>

#include "../gpu.h"

#define FRAMES 12
/* Long enough for an emulated thread to get where it is going. */
#define PAUSE_NS 15000000

static struct gpu *gpu;
static bool through_helper, held, held_by_kernel;
static sem_t requested, submitted, hold, holding;
static pthread_mutex_t queue;
static uint32_t requested_us;
static struct gpu_job *job;
static volatile unsigned calls;

static int pause_briefly(void *unused)
{
	(void)unused;
	gpu_sleep_until(gpu_now_ns() + PAUSE_NS);
	return 0;
}

static void sleep_uninterruptibly(void)
{
	static _Alignas(16) char stack[1 << 16];

	if (clone(pause_briefly, stack + sizeof(stack), CLONE_VFORK | CLONE_VM | CLONE_FILES,
		  NULL) < 0)
		err(1, "cannot start a child");
}

static void *helper_thread(void *unused)
{
	for (;;) {
		sem_wait(&requested);
		if (held_by_kernel)
			sleep_uninterruptibly();
		pthread_mutex_lock(&queue);
		job = gpu_submit(gpu, 0, requested_us, NULL);
		pthread_mutex_unlock(&queue);
		sem_post(&submitted);
	}
	return unused;
}

static void *holder_thread(void *unused)
{
	for (;;) {
		sem_wait(&hold);
		pthread_mutex_lock(&queue);
		sem_post(&holding);
		pause_briefly(NULL);
		pthread_mutex_unlock(&queue);
	}
	return unused;
}

static __attribute__((noipa)) void run(uint32_t duration_us)
{
	if (held) {
		sem_post(&hold);
		sem_wait(&holding);
	}
	if (through_helper) {
		requested_us = duration_us;
		sem_post(&requested);
		sem_wait(&submitted);
	} else {
		job = gpu_submit(gpu, 0, duration_us, NULL);
	}
	gpu_wait(job, GPU_WAIT_DRIVER);
	calls++;
}

/* Counting after the call keeps it from being a tail call, which leaves no frame. */
static __attribute__((noipa)) void draw_scene(void)
{
	run(60000);
	calls++;
}

static __attribute__((noipa)) void draw_overlay(void)
{
	run(20000);
	calls++;
}

static void *rival_thread(void *draws_scene)
{
	for (int frame = 0; frame < FRAMES; frame++) {
		pthread_mutex_lock(&queue);
		(draws_scene ? draw_scene : draw_overlay)();
		pthread_mutex_unlock(&queue);
		pause_briefly(NULL);
	}
	return NULL;
}

static pthread_t start(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, function, argument))
		errx(1, "cannot start a thread");
	return thread;
}

int main(int argc, char **argv)
{
	pthread_mutexattr_t attributes;
	bool inherits;

	if (argc != 4)
		errx(2, "usage: two-callers NODE MODE JOBS_TSV");
	gpu = gpu_open(argv[1]);
	inherits = strcmp(argv[2], "held-pi") == 0;
	held = inherits || strcmp(argv[2], "held") == 0;
	held_by_kernel = strcmp(argv[2], "held-kernel") == 0;
	through_helper = held || held_by_kernel || strcmp(argv[2], "helper") == 0;
	if (pthread_mutexattr_init(&attributes) ||
	    pthread_mutexattr_setprotocol(&attributes,
					  inherits ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE) ||
	    pthread_mutex_init(&queue, &attributes))
		errx(1, "cannot make a mutex");
	if (sem_init(&requested, 0, 0) || sem_init(&submitted, 0, 0) || sem_init(&hold, 0, 0) ||
	    sem_init(&holding, 0, 0))
		err(1, "cannot make a semaphore");
	start(helper_thread, NULL);
	start(holder_thread, NULL);
	gpu_sleep_until(gpu_now_ns() + 100000000);
	if (strcmp(argv[2], "rivals") == 0) {
		pthread_t scene = start(rival_thread, gpu), overlay = start(rival_thread, NULL);

		pthread_join(scene, NULL);
		pthread_join(overlay, NULL);
	} else {
		for (int frame = 0; frame < FRAMES; frame++) {
			draw_scene();
			draw_overlay();
		}
	}
	gpu_close(gpu, argv[3], NULL);
	return 0;
}
