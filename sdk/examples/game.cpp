// SPDX-License-Identifier: MIT OR Apache-2.0
// game [FRAMES]: game.c in C++, where an exception ends a scope too.
#define GPUTRACE_IMPLEMENTATION
#include "../gputrace.h"

#include <chrono>
#include <ctime>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>

using namespace std::chrono_literals;

static std::chrono::nanoseconds cpu_time()
{
	timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1s + now.tv_nsec * 1ns;
}

static void work(std::chrono::nanoseconds time)
{
	for (auto end = cpu_time() + time; cpu_time() < end;)
		;
}

class Game
{
      public:
	void update()
	{
		GPUTRACE_SCOPE("game", "update");
		work(1ms);
		for (int i = 0; i < 3; i++) {
			GPUTRACE_SCOPE_COLOR("physics", "step", 0x3070e0);
			GPUTRACE_COUNT("bodies", 10);
			work(1ms);
		}
		GPUTRACE_EXCLUDE("debug overlay");
		work(2ms);
	}

	void draw()
	{
		GPUTRACE_SCOPE("render", "draw");
		for (const std::string pass : { "pass 0", "pass 1" }) {
			GPUTRACE_SCOPEF("render", "%s", pass.c_str());
			work(500us);
		}
	}

	void save(bool wanted)
	{
		GPUTRACE_SCOPE_IF(wanted, "game", "autosave");
		if (wanted) {
			work(150ms);
			throw std::runtime_error("slow autosave");
		}
	}

	void rest()
	{
		GPUTRACE_SCOPE("game", "rest");
		std::this_thread::sleep_for(2ms);
	}
};

static void load(uint64_t loading)
{
	GPUTRACE_THREAD_NAME("background asset loader");
	{
		GPUTRACE_SCOPE("assets", "read");
		std::this_thread::sleep_for(30ms);
	}
	GPUTRACE_SPAN_END(loading);
}

int main(int argc, char **argv)
{
	const int frames = argc > 1 ? std::stoi(argv[1]) : 40;
	static int64_t enemies;
	Game game;

	GPUTRACE_GROUP("physics", "simulation", 0x30a050);
	GPUTRACE_GROUP("game", "simulation", 0xe0a030);
	GPUTRACE_COUNTER_CONFIG("memory/textures", GPUTRACE_BYTES, 64 << 20);
	GPUTRACE_COUNTER_WATCH("world/enemies", &enemies);
	std::thread loader(load, GPUTRACE_SPAN_BEGIN("assets", "level %d", 1));
	GPUTRACE_FRAME();
	for (int frame = 1; frame <= frames; frame++) {
		std::cout << GPUTRACE_LAST_FRAME_NS("physics", "step") << '\n';
		game.update();
		game.draw();
		try {
			game.save(frame == 35);
		} catch (const std::exception &error) {
			GPUTRACE_TRIGGER(error.what());
		}
		game.rest();
		enemies = 2 * frame;
		GPUTRACE_COUNTER_SET("memory/textures", int64_t{ frame } << 20);
		GPUTRACE_COUNTER_SET_DOUBLE("world/time", frame / 4.0);
		GPUTRACE_FRAME();
	}
	loader.join();
}
