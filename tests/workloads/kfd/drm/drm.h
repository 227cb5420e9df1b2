// linux/kfd_ioctl.h looks for this header here, and Debian keeps it under libdrm.
#include <libdrm/drm.h>
