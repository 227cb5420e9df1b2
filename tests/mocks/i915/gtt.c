// SPDX-License-Identifier: MIT OR GPL-2.0
/* Walks the page tables that the driver wrote. Without an IOMMU, a DMA address is physical. */
#include "mock.h"

#include "gt/intel_gtt.h"

#define ENTRY_ADDRESS GENMASK_ULL(38, 12)
#define LEVEL_BITS    9

/* Unmapped addresses read as zero and swallow writes, as a scratch page does. */
static void *unmapped(u64 address)
{
	static u8 scratch[PAGE_SIZE] __aligned(PAGE_SIZE);

	WARN_ONCE(1, "mock_i915: nothing is mapped at %#llx\n", address);
	return scratch + offset_in_page(address);
}

void *mock_ggtt_lookup(u32 address)
{
	u64 __iomem *table = to_gt(mock.i915)->ggtt->gsm;
	u64 entry = readq(table + (address >> PAGE_SHIFT));

	if (!(entry & GEN8_PAGE_PRESENT))
		return unmapped(address);
	return phys_to_virt(entry & ENTRY_ADDRESS) + offset_in_page(address);
}

/* Four levels. The driver fills in all sixteen entries of a 64 KiB page in system memory. */
void *mock_ppgtt_lookup(u64 root, u64 address)
{
	u64 entry = root;
	int level, shift;

	for (level = 3; level >= 0; level--) {
		u64 *table = phys_to_virt(entry & ENTRY_ADDRESS);

		shift = PAGE_SHIFT + level * LEVEL_BITS;
		entry = table[(address >> shift) % BIT(LEVEL_BITS)];
		if (!(entry & GEN8_PAGE_PRESENT))
			return unmapped(address);
		if (level == 1 && entry & GEN8_PDE_PS_2M)
			break;
	}
	return phys_to_virt(entry & ENTRY_ADDRESS) + address % BIT_ULL(shift);
}
