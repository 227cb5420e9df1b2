/* Stand-ins for the kernel's macros, so that cppcheck can parse test modules. */
#define __init
#define __exit
#define __iomem
#define __user
#define KERNEL_VERSION(major, minor, patch) (((major) << 16) + ((minor) << 8) + (patch))
#define LINUX_VERSION_CODE		    KERNEL_VERSION(6, 12, 0)
#define list_for_each_entry(entry, head, member)                                                   \
	for (entry = first(head); entry; entry = next(entry))
#define list_for_each_entry_safe(entry, saved, head, member)                                       \
	for (entry = first(head), saved = next(entry); entry; entry = saved, saved = next(saved))
