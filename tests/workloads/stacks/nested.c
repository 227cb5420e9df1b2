/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Spins in main > outer > inner, then sleeps there. VARIANT renames the two functions.
 *
 * usage: nested MILLISECONDS [FILE_TO_DELETE]
 */
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

#define JOIN(a, b)	    a##b
#define NAME(base, variant) JOIN(base, variant)
#ifndef VARIANT
#define VARIANT
#endif

static KEPT void NAME(inner, VARIANT)(long milliseconds)
{
	spin(milliseconds);
	usleep(2000); /* the sleep */
}

static KEPT void NAME(outer, VARIANT)(long milliseconds)
{
	NAME(inner, VARIANT)(milliseconds); /* the call */
}

int main(int argc, char **argv)
{
	if (argc < 2 || (argc > 2 && unlink(argv[2])))
		return 2;
	NAME(outer, VARIANT)(atol(argv[1]));
	return 0;
}
