/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * game [FRAMES]: a frame loop with scripted durations, and a hitch in frame 35.
 * cc -O2 -pthread game.c -o game && gputrace record -- ./game && gputrace report gputrace.pftrace
 */
#define GPUTRACE_IMPLEMENTATION
#include "../gputrace.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long cpu_microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void work(long microseconds)
{
	for (long end = cpu_microseconds() + microseconds; cpu_microseconds() < end;)
		;
}

static void update(void)
{
	GPUTRACE_SCOPE("game", "update");
	work(1000);
	for (int i = 0; i < 3; i++) {
		GPUTRACE_SCOPE_COLOR("physics", "step", 0x3070e0);
		GPUTRACE_COUNT("bodies", 10);
		work(1000);
	}
	GPUTRACE_EXCLUDE("debug overlay");
	work(2000);
}

static void draw(void)
{
	GPUTRACE_ENTER("render", "draw");
	for (int pass = 0; pass < 2; pass++) {
		GPUTRACE_SCOPEF("render", "pass %d", pass);
		work(500);
	}
	GPUTRACE_LEAVE();
}

static void save(int wanted)
{
	GPUTRACE_SCOPE_IF(wanted, "game", "autosave");
	if (wanted) {
		work(150000);
		GPUTRACE_TRIGGER("slow autosave");
	}
}

static void rest(void)
{
	GPUTRACE_SCOPE("game", "rest");
	usleep(2000);
}

static void *load(void *loading)
{
	GPUTRACE_THREAD_NAME("background asset loader");
	{
		GPUTRACE_SCOPE("assets", "read");
		usleep(30000);
	}
	GPUTRACE_SPAN_END(*(uint64_t *)loading);
	return NULL;
}

int main(int argc, char **argv)
{
	int frames = argc > 1 ? atoi(argv[1]) : 40;
	uint64_t loading = GPUTRACE_SPAN_BEGIN("assets", "level %d", 1);
	static int enemies;
	pthread_t loader;

	GPUTRACE_GROUP("physics", "simulation", 0x30a050);
	GPUTRACE_GROUP("game", "simulation", 0xe0a030);
	GPUTRACE_COUNTER_CONFIG("memory/textures", GPUTRACE_BYTES, 64 << 20);
	GPUTRACE_COUNTER_WATCH("world/enemies", &enemies);
	pthread_create(&loader, NULL, load, &loading);
	GPUTRACE_FRAME();
	for (int frame = 1; frame <= frames; frame++) {
		printf("%lld\n", (long long)GPUTRACE_LAST_FRAME_NS("physics", "step"));
		update();
		draw();
		save(frame == 35);
		rest();
		enemies = 2 * frame;
		GPUTRACE_COUNTER_ADD("memory/textures", 3 << 19);
		GPUTRACE_COUNTER_SUB("memory/textures", 1 << 19);
		GPUTRACE_COUNTER_SET_DOUBLE("world/time", frame / 4.0);
		GPUTRACE_FRAME();
	}
	pthread_join(loader, NULL);
	return 0;
}
