// Static probes with arguments in registers, in memory and in the instruction, and with a
// semaphore.
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"))) volatile unsigned short game_level_semaphore;
__attribute__((section(".probes"))) volatile unsigned short game_other_semaphore;

long score = -5000000000;
short lives[] = { 7, -8, 9 };

__attribute__((noipa)) static void level(int number, const char *name, const short *table, long row)
{
	if (game_level_semaphore)
		STAP_PROBE5(game, level, number, name, score, table[row], 42);
	STAP_PROBE(game, other);
}

int main(void)
{
	level(-1, "caves", lives, 1);
	level(2, "tower", lives, 2);
	return game_other_semaphore;
}
