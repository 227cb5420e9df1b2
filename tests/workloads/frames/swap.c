/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Stands in for libEGL where frames need no picture. */
#include "swap.h"

__attribute__((noipa)) unsigned eglSwapBuffers(void *display, void *surface)
{
	return display == surface;
}
