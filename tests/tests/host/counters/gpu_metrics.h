// The start of the program that gpu_metrics.rs generates. For each table it writes a file, and
// prints the file's name and a JSON object of the values in it.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
#define __packed __attribute__((packed))

// Uses every byte of a field, and is even, so never the all-ones that means "absent".
static u64 next_value(void)
{
	static u64 state;
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state ^ state >> 32) << 1;
}

#define BEGIN(format, content, header)                                                             \
	const char *file = "v" #format "_" #content;                                               \
	header.format_revision = format;                                                           \
	header.content_revision = content;                                                         \
	printf("%s {\"format_revision\":%d,\"content_revision\":%d", file, format, content)

#define SCALAR(name, member) printf(",\"%s\":%ju", name, (uintmax_t)(member = next_value()))

#define ARRAY(name, member)                                                                        \
	for (size_t n = 0; n < sizeof member / sizeof member[0]; n++)                              \
	printf(",\"%s.%zu\":%ju", name, n, (uintmax_t)(member[n] = next_value()))

#define ATTRIBUTE(id, unit, type, name)		SCALAR(#name, t.name)
#define ATTRIBUTES(id, unit, type, name, count) ARRAY(#name, t.name)

#define END(table)                                                                                 \
	FILE *output = fopen(file, "w");                                                           \
	fwrite(&table, sizeof table, 1, output);                                                   \
	fclose(output);                                                                            \
	puts("}")
