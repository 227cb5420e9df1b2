/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef SWAP_H
#define SWAP_H

unsigned eglSwapBuffers(void *display, void *surface);

#endif
