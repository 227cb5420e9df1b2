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
static HANDLE start, finished, level[2];
static volatile char *arena;
static CRITICAL_SECTION world;
static SRWLOCK chunks;
static CONDITION_VARIABLE streamed;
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

static void free_arena(void)
{
	VirtualFree((void *)arena, 0, MEM_RELEASE);
}

static NAMED void fill_arena(void)
{
	const size_t size = 1 << 30, chunk = 1 << 20;
	long long end = now_ms() + hitch_ms;

	arena = VirtualAlloc(NULL, size, MEM_COMMIT, PAGE_READWRITE);
	for (size_t offset = 0; arena && offset < size && (offset % chunk || now_ms() < end);
	     offset += 4096)
		arena[offset] = 1;
	give(free_arena);
}

static NAMED void load_plugin(void)
{
	for (long long end = now_ms() + hitch_ms; now_ms() < end;)
		FreeLibrary(LoadLibraryA("d3dx9_43.dll"));
}

static NAMED void unpack_level(void)
{
	DWORD count;

	work(hitch_ms);
	WriteFile(level[1], "", 1, &count, NULL);
}

static NAMED void read_level(void)
{
	DWORD count;
	char byte;

	give(unpack_level);
	ReadFile(level[0], &byte, 1, &count, NULL);
}

static NAMED void save_game(void)
{
	static char state[4096];
	HANDLE file = CreateFileA("save", GENERIC_WRITE, 0, NULL, CREATE_ALWAYS, 0, NULL);
	DWORD count;

	for (long long end = now_ms() + hitch_ms; now_ms() < end; FlushFileBuffers(file))
		WriteFile(file, state, sizeof(state), &count, NULL);
	CloseHandle(file);
}

static NAMED void stream_chunk(void)
{
	work(hitch_ms);
	AcquireSRWLockExclusive(&chunks);
	is_done = 1;
	ReleaseSRWLockExclusive(&chunks);
	WakeConditionVariable(&streamed);
}

static NAMED void await_chunk(void)
{
	AcquireSRWLockExclusive(&chunks);
	for (give(stream_chunk); !is_done;)
		SleepConditionVariableSRW(&streamed, &chunks, INFINITE, 0);
	ReleaseSRWLockExclusive(&chunks);
}

static NAMED void read_settings(void)
{
	HKEY key;

	for (long long end = now_ms() + hitch_ms; now_ms() < end;)
		if (!RegOpenKeyA(HKEY_LOCAL_MACHINE, "Software\\Microsoft", &key))
			RegCloseKey(key);
}

static NAMED void spawn_particles(void)
{
	void *particles[1000];

	for (long long end = now_ms() + hitch_ms; now_ms() < end;) {
		for (size_t index = 0; index < COUNT(particles); index++)
			particles[index] = HeapAlloc(GetProcessHeap(), 0, 16 + index % 64);
		for (size_t index = 0; index < COUNT(particles); index++)
			HeapFree(GetProcessHeap(), 0, particles[index]);
	}
}

static DWORD WINAPI brief_job(void *unused)
{
	return unused != NULL;
}

static NAMED void spawn_jobs(void)
{
	for (long long end = now_ms() + hitch_ms; now_ms() < end;) {
		HANDLE thread = CreateThread(NULL, 0, brief_job, NULL, 0, NULL);

		WaitForSingleObject(thread, INFINITE);
		CloseHandle(thread);
	}
}

static NAMED void pack_atlas(void)
{
	work(hitch_ms);
}

static NAMED void await_atlas(void)
{
	for (give(pack_atlas); !is_done;)
		SwitchToThread();
}

static void plant(const char *kind)
{
	static const struct {
		const char *kind;
		void (*plant)(void);
	} hitches[] = {
		{ "loop", find_paths },	      { "growth", grow_crowd },
		{ "event", await_event },     { "lock", await_lock },
		{ "poll", poll_worker },      { "sleep", await_login },
		{ "faults", fill_arena },     { "library", load_plugin },
		{ "pipe", read_level },	      { "flush", save_game },
		{ "condition", await_chunk }, { "registry", read_settings },
		{ "heap", spawn_particles },  { "threads", spawn_jobs },
		{ "yield", await_atlas },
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
	CreatePipe(&level[0], &level[1], NULL, 0);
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
