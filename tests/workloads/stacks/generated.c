/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Generates three functions in turn and runs each. The first two get a line in the perf map, the
 * second long after the map was first read. With AT_EXIT, no line is written before the end.
 *
 * usage: generated [FILE]    With FILE, the lines go there and the map is a link to it.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

/* mov $100000, %ecx; 1: dec %ecx; jnz 1b; ret */
static const unsigned char loop[] = { 0xb9, 0xa0, 0x86, 0x01, 0x00, 0xff, 0xc9, 0x75, 0xfc, 0xc3 };

static KEPT void run(FILE *map, char *code, const char *name)
{
	clock_t end = clock() + CLOCKS_PER_SEC / 8;

	memcpy(code, loop, sizeof(loop));
	if (name)
		fprintf(map, "%lx %zx %s\n", (unsigned long)code, sizeof(loop), name);
#ifndef AT_EXIT
	fflush(map);
#endif
	while (clock() < end)
		((void (*)(void))code)();
}

int main(int argc, char **argv)
{
	int protection = PROT_READ | PROT_WRITE | PROT_EXEC;
	char *code = mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];
	FILE *map;

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	if (argc > 1 && symlink(argv[1], path))
		err(1, "%s", path);
	map = fopen(path, "w");
	if (!map || code == MAP_FAILED)
		err(1, "cannot start");
	run(map, code, "early function");
	usleep(400000);
	run(map, code + 64, "late function");
	run(map, code + 128, NULL);
	return fclose(map);
}
