// SPDX-License-Identifier: MIT OR GPL-2.0
/* The memory controller: VRAM, and the GART through which the engines reach system memory. */
#include <linux/dma-mapping.h>

#include "mock.h"

#define ADDRESS_BITS 40
#define PTE_ADDRESS  GENMASK_ULL(ADDRESS_BITS - 1, AMDGPU_GPU_PAGE_SHIFT)
#define GART_START   SZ_4G
#define GART_SIZE    SZ_256M

static const struct amdgpu_gmc_funcs gmc_funcs = {
	.flush_gpu_tlb = NOTHING,
	.flush_gpu_tlb_pasid = NOTHING,
	.emit_flush_gpu_tlb = NOTHING,
	.set_prt = NOTHING,
	.get_vm_pde = NOTHING,
	.get_vm_pte = NOTHING,
	.get_vbios_fb_size = NOTHING,
};

/* The guests have no IOMMU, so a DMA address is a physical one. */
void *mock_gart_to_cpu(struct amdgpu_device *adev, u64 address)
{
	u64 __iomem *table = (u64 __iomem *)adev->gart.ptr;
	u64 page = (address - GART_START) >> AMDGPU_GPU_PAGE_SHIFT;

	if (WARN_ON(page >= adev->gart.num_gpu_pages))
		return NULL;
	return phys_to_virt(readq(&table[page]) & PTE_ADDRESS) + offset_in_page(address);
}

static void lay_out(struct amdgpu_gmc *gmc, resource_size_t bar)
{
	gmc->gmc_funcs = &gmc_funcs;
	gmc->mc_mask = DMA_BIT_MASK(ADDRESS_BITS);
#if SINCE_7
	gmc->pte_addr_mask = PTE_ADDRESS;
#endif
	gmc->vram_type = AMDGPU_VRAM_TYPE_GDDR5;
	gmc->vram_width = 256;

	gmc->aper_base = bar + VRAM_OFFSET;
	gmc->aper_size = VRAM_SIZE;
	gmc->mc_vram_size = VRAM_SIZE;
	gmc->real_vram_size = VRAM_SIZE;
	gmc->visible_vram_size = VRAM_SIZE;
	gmc->vram_start = 0;
	gmc->vram_end = VRAM_SIZE - 1;

	gmc->gart_size = GART_SIZE;
	gmc->gart_start = GART_START;
	gmc->gart_end = GART_START + GART_SIZE - 1;

	/* An empty range: no AGP aperture. */
	gmc->agp_start = gmc->mc_mask;
	gmc->agp_end = 0;
}

int mock_memory_init(struct amdgpu_device *adev)
{
	int error;

#if SINCE_6_12
	set_bit(AMDGPU_GFXHUB(0), adev->vmhubs_mask);
#else
	adev->num_vmhubs = 1;
#endif
	/* 64 GiB a process, in two levels of page tables. */
	driver.amdgpu_vm_adjust_size(adev, 64, 9, 1, ADDRESS_BITS);
	lay_out(&adev->gmc, pci_resource_start(adev->pdev, MEMORY_BAR));

	error = dma_set_mask_and_coherent(adev->dev, DMA_BIT_MASK(ADDRESS_BITS));
	if (error)
		return error;
	error = driver.amdgpu_bo_init(adev) ?: driver.amdgpu_gart_init(adev);
	if (error)
		return error;
	adev->gart.table_size = adev->gart.num_gpu_pages * sizeof(u64);
	error = driver.amdgpu_gart_table_vram_alloc(adev);
	if (error)
		return error;

	adev->vm_manager.first_kfd_vmid = 8;
	driver.amdgpu_vm_manager_init(adev);
	return 0;
}
