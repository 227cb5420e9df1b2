/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#include "spin.h"

KEPT void in_plugin(void)
{
	spin(50);
}
