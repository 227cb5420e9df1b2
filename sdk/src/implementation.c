/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#define GPUTRACE_IMPLEMENTATION
#include "../gputrace.h"
