// SPDX-License-Identifier: MIT OR GPL-2.0
/* Hands every QEMU ivshmem device to amdgpu's real PCI probe. */
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/pci.h>

#include "mock.h"

#define IVSHMEM_DEVICE	0x1110
#define RX_580_DEVICE	0x67df
#define RX_580_REVISION 0xe7
#define REGISTERS_BAR	5

struct driver_functions driver;

static int bind_driver_functions(void)
{
	struct kprobe probe = { .symbol_name = "kallsyms_lookup_name" };
	unsigned long (*lookup)(const char *name);
	int error = register_kprobe(&probe);

	if (error)
		return error;
	lookup = (void *)probe.addr;
	unregister_kprobe(&probe);

#define BIND(function)                                                                             \
	driver.function = (void *)lookup("amdgpu:" #function);                                     \
	if (!driver.function) {                                                                    \
		pr_err("mock_amdgpu: amdgpu has no %s\n", #function);                              \
		return -ENOENT;                                                                    \
	}
	DRIVER_FUNCTIONS(BIND)
	return 0;
}

static struct diversion {
	struct kprobe probe;
	void *replacement;
} diversions[] = {
	{ { .symbol_name = "amdgpu:vi_set_ip_blocks" }, mock_set_ip_blocks },
	/* After a reset, this would run the video BIOS. */
	{ { .symbol_name = "amdgpu:amdgpu_atom_asic_init" }, NOTHING },
};

static int divert(struct kprobe *probe, struct pt_regs *regs)
{
	void *replacement = container_of(probe, struct diversion, probe)->replacement;

	instruction_pointer_set(regs, (unsigned long)replacement);
	return 1;
}

static int add_diversion(struct diversion *diversion)
{
	diversion->probe.pre_handler = divert;
	/* Only a kprobe with a post handler may change the instruction pointer. */
	diversion->probe.post_handler = NOTHING;
	return register_kprobe(&diversion->probe);
}

static int plug_in(struct pci_dev *pdev)
{
	struct resource *memory = &pdev->resource[MEMORY_BAR];
	struct resource *registers = &pdev->resource[REGISTERS_BAR];

	if (resource_size(memory) < VRAM_OFFSET + VRAM_SIZE) {
		pci_err(pdev, "the mock needs 256 MiB of memory behind this device\n");
		return -EINVAL;
	}
	registers->start = memory->start + REGISTERS_OFFSET;
	registers->end = registers->start + REGISTERS_SIZE - 1;
	registers->flags = IORESOURCE_MEM;
	registers->parent = memory;

	/* amdgpu, Mesa and the tracer all go by these. */
	pdev->vendor = PCI_VENDOR_ID_ATI;
	pdev->device = RX_580_DEVICE;
	pdev->revision = RX_580_REVISION;

	return device_attach(&pdev->dev) == 1 ? 0 : -EIO;
}

static int plug_in_all(void)
{
	struct pci_dev *pdev = NULL;
	int error = -ENODEV;

	while ((pdev = pci_get_device(PCI_VENDOR_ID_REDHAT_QUMRANET, IVSHMEM_DEVICE, pdev))) {
		error = plug_in(pdev);
		if (error)
			break;
	}
	pci_dev_put(pdev);
	return error;
}

/* Once this succeeds, the module stays until the guest ends. */
static int __init mock_init(void)
{
	int error = bind_driver_functions() ?: mock_record_init(KBUILD_MODNAME);
	int added;

	if (error)
		return error;
	for (added = 0; added < ARRAY_SIZE(diversions); added++) {
		error = add_diversion(&diversions[added]);
		if (error)
			goto undo;
	}
	error = plug_in_all();
	if (!error)
		return 0;
undo:
	while (added--)
		unregister_kprobe(&diversions[added].probe);
	mock_record_exit();
	return error;
}
module_init(mock_init);

MODULE_DESCRIPTION("Mock hardware for the amdgpu driver");
MODULE_LICENSE("Dual MIT/GPL");
