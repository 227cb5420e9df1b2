/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* A Direct3D 9 game for Wine that plants the hitches named in STUTTERS; see plant.sh. */
#define COBJMACROS
#include <windows.h>
#include <d3d9.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMED	     __attribute__((noipa))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static int hitch_ms, crowd_ms;
static volatile LONG is_done;
static HANDLE start, finished;
static CRITICAL_SECTION world;
static void (*volatile task)(void);

static long long now_ms(void)
{
	FILETIME time;

	GetSystemTimePreciseAsFileTime(&time);
	return ((long long)time.dwHighDateTime << 32 | time.dwLowDateTime) / 10000 - 11644473600000;
}

static inline __attribute__((always_inline)) void work(int ms)
{
	for (long long end = now_ms() + ms; now_ms() < end;)
		for (volatile int step = 0; step < 20000; step++)
			;
}

static NAMED void simulate(void)
{
	work(2);
}

static NAMED void move_crowd(void)
{
	work(2 + crowd_ms);
	crowd_ms = 0;
}

static NAMED void find_paths(void)
{
	work(hitch_ms);
}

static NAMED void bake_lights(void)
{
	work(hitch_ms);
}

static NAMED void rebuild_world(void)
{
	EnterCriticalSection(&world);
	SetEvent(finished);
	work(hitch_ms);
	LeaveCriticalSection(&world);
}

static DWORD WINAPI worker(void *unused)
{
	(void)unused;
	while (WaitForSingleObject(start, INFINITE) == WAIT_OBJECT_0) {
		task();
		is_done = 1;
		SetEvent(finished);
	}
	return 0;
}

static void give(void (*next)(void))
{
	task = next;
	is_done = 0;
	ResetEvent(finished);
	SetEvent(start);
}

static void grow_crowd(void)
{
	crowd_ms = hitch_ms;
}

static NAMED void await_event(void)
{
	give(bake_lights);
	WaitForSingleObject(finished, INFINITE);
}

static NAMED void await_lock(void)
{
	give(rebuild_world);
	WaitForSingleObject(finished, INFINITE);
	EnterCriticalSection(&world);
	LeaveCriticalSection(&world);
}

static NAMED void poll_worker(void)
{
	for (give(bake_lights); !is_done;)
		Sleep(1);
}

static NAMED void await_login(void)
{
	Sleep(hitch_ms);
	is_done = 0;
}

static NAMED void fill_arena(void)
{
	const size_t size = 1 << 20;
	static volatile char *blocks[1024];
	size_t count = 0;

	for (long long end = now_ms() + hitch_ms; now_ms() < end && count < COUNT(blocks);
	     count++) {
		blocks[count] = VirtualAlloc(NULL, size, MEM_COMMIT, PAGE_READWRITE);
		for (size_t offset = 0; blocks[count] && offset < size; offset += 4096)
			blocks[count][offset] = 1;
	}
	while (count)
		VirtualFree((void *)blocks[--count], 0, MEM_RELEASE);
}

static void plant(const char *kind)
{
	static const struct {
		const char *kind;
		void (*plant)(void);
	} hitches[] = {
		{ "loop", find_paths },	  { "growth", grow_crowd }, { "event", await_event },
		{ "lock", await_lock },	  { "poll", poll_worker },  { "sleep", await_login },
		{ "faults", fill_arena },
	};

	for (size_t index = 0; index < COUNT(hitches); index++)
		if (!strcmp(kind, hitches[index].kind))
			hitches[index].plant();
}

int main(void)
{
	char *plan[32], *text = getenv("STUTTERS");
	size_t words = 0;

	while (text && words < COUNT(plan) && (plan[words] = strtok(words ? NULL : text, ",")))
		words++;
	HWND window = CreateWindowA("static", "game", WS_POPUP | WS_VISIBLE, 0, 0, 160, 120, NULL,
				    NULL, NULL, NULL);
	D3DPRESENT_PARAMETERS how = { .Windowed = TRUE,
				      .SwapEffect = D3DSWAPEFFECT_DISCARD,
				      .hDeviceWindow = window,
				      .PresentationInterval = D3DPRESENT_INTERVAL_IMMEDIATE };
	IDirect3D9 *direct3d = Direct3DCreate9(D3D_SDK_VERSION);
	IDirect3DDevice9 *device;

	if (words < 3 || !direct3d ||
	    FAILED(IDirect3D9_CreateDevice(direct3d, 0, D3DDEVTYPE_HAL, window,
					   D3DCREATE_HARDWARE_VERTEXPROCESSING, &how, &device))) {
		puts("there is no plan in STUTTERS, or no Direct3D device");
		return 1;
	}
	hitch_ms = atoi(plan[1]);
	start = CreateEventA(NULL, FALSE, FALSE, NULL);
	finished = CreateEventA(NULL, FALSE, FALSE, NULL);
	InitializeCriticalSection(&world);
	CreateThread(NULL, 0, worker, NULL, 0, NULL);
	for (long long slot = 0;;) {
		long long now = now_ms() / atoi(plan[0]);
		MSG message;

		while (PeekMessageA(&message, NULL, 0, 0, PM_REMOVE))
			DispatchMessageA(&message);
		if (now != slot)
			plant(plan[2 + now % (words - 2)]);
		slot = now;
		simulate();
		move_crowd();
		IDirect3DDevice9_Clear(device, 0, NULL, D3DCLEAR_TARGET, now_ms(), 1, 0);
		IDirect3DDevice9_Present(device, NULL, NULL, NULL, NULL);
		Sleep(12);
	}
}
