// SPDX-License-Identifier: MIT OR GPL-2.0
/* Warns as it loads, to show that the rig builds modules and notices a kernel's warning. */
#include <linux/bug.h>
#include <linux/module.h>

static int __init warn_init(void)
{
	WARN(1, "the test module warns");
	return 0;
}
module_init(warn_init);

MODULE_DESCRIPTION("Raises a kernel warning");
MODULE_LICENSE("Dual MIT/GPL");
