/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* compute MILLISECONDS: sorts and formats numbers for that much CPU time. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define COUNT 4096

static int compare(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return (a > b) - (a < b);
}

static __attribute__((noipa)) void shuffle(uint32_t *numbers)
{
	for (int i = 0; i < COUNT; i++)
		numbers[i] = (numbers[i] + i) * 2654435761U;
}

static __attribute__((noipa)) int format(const uint32_t *numbers)
{
	char text[32];
	int length = 0;

	for (int i = 0; i < COUNT; i += 8)
		length += snprintf(text, sizeof(text), "%g", (double)numbers[i]);
	return length;
}

int main(int argc, char **argv)
{
	static uint32_t numbers[COUNT];
	long milliseconds = argc > 1 ? atol(argv[1]) : 1000;

	while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000)) {
		shuffle(numbers);
		qsort(numbers, COUNT, sizeof(*numbers), compare);
		format(numbers);
	}
	return 0;
}
