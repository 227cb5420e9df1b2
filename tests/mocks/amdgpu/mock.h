/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* Mock hardware under the unmodified amdgpu driver: a Polaris 10 whose IP blocks are ours. */
#ifndef MOCK_AMDGPU_H
#define MOCK_AMDGPU_H

#include <linux/version.h>
#include <linux/vmalloc.h>

#include "amdgpu.h"

#include "common/engine.h"

/* What follows is known to fit the series that the guests run: 6.1, 6.12 and 7.3. */
#define SINCE_6_12 (LINUX_VERSION_CODE >= KERNEL_VERSION(6, 12, 0))
#define SINCE_7	   (LINUX_VERSION_MAJOR >= 7)

/* The QEMU device has one BAR of plain memory, which stands in for all of these. */
#define MEMORY_BAR	 2
#define REGISTERS_OFFSET SZ_64M
#define REGISTERS_SIZE	 SZ_256K
#define VRAM_OFFSET	 SZ_128M
#define VRAM_SIZE	 SZ_128M

/* Static in the driver. */
int gmc_v8_0_process_interrupt(struct amdgpu_device *adev, struct amdgpu_irq_src *source,
			       struct amdgpu_iv_entry *entry);
int vi_read_register(struct amdgpu_device *adev, u32 se, u32 sh, u32 offset, u32 *value);

#if SINCE_6_12
#define OLD_DRIVER_FUNCTIONS(F)
#else
#define OLD_DRIVER_FUNCTIONS(F) F(amdgpu_ttm_set_buffer_funcs_status)
#endif

/* amdgpu exports nothing, so these are looked up by name. */
#define DRIVER_FUNCTIONS(F)                                                                        \
	OLD_DRIVER_FUNCTIONS(F)                                                                    \
	F(amdgpu_bo_init)                                                                          \
	F(amdgpu_device_ip_block_add)                                                              \
	F(amdgpu_fence_process)                                                                    \
	F(amdgpu_gart_init)                                                                        \
	F(amdgpu_gart_table_vram_alloc)                                                            \
	F(amdgpu_irq_add_id)                                                                       \
	F(amdgpu_irq_dispatch)                                                                     \
	F(amdgpu_ring_init)                                                                        \
	F(amdgpu_vm_adjust_size)                                                                   \
	F(amdgpu_vm_manager_init)                                                                  \
	F(gmc_v8_0_process_interrupt)                                                              \
	F(vi_read_register)

#define DECLARE_POINTER(function) typeof(&function) function;
extern struct driver_functions {
	DRIVER_FUNCTIONS(DECLARE_POINTER)
} driver;

/* For any callback that has nothing to do. */
long mock_return_zero(void);
#define NOTHING ((void *)mock_return_zero)

int mock_set_ip_blocks(struct amdgpu_device *adev);
void mock_describe_chip(struct amdgpu_device *adev);

int mock_memory_init(struct amdgpu_device *adev);
void *mock_gart_to_cpu(struct amdgpu_device *adev, u64 address);

int mock_rings_init(struct amdgpu_device *adev);
void mock_rings_reset(struct amdgpu_device *adev);

void mock_kfd_init(struct amdgpu_device *adev);

void mock_dma_init(struct amdgpu_device *adev);
u64 mock_dma_copied_bytes(const struct amdgpu_ib *ib);

int mock_interrupts_init(struct amdgpu_device *adev);
void mock_interrupt_fence(struct amdgpu_ring *ring);
void mock_interrupt_fault(struct amdgpu_device *adev, u32 vmid, u32 pasid, u64 address);

#endif
