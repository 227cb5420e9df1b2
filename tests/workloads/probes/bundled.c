// With LIBRARY, a mock HIP runtime whose calls succeed. Otherwise a program that loads it.
#include <dlfcn.h>
#include <stddef.h>

#ifdef LIBRARY
static volatile int success;

int hipMalloc(void **address)
{
	*address = (void *)0x7000;
	return success;
}

int hipModuleGetFunction(void **function)
{
	*function = (void *)0x9000;
	return success;
}

int hipModuleLaunchKernel(void)
{
	return success;
}

int hipLaunchKernel(void)
{
	return success;
}

int __hipRegisterFunction(void)
{
	return success;
}
#else
typedef int Call(const void *, const void *, const void *, const void *);
#define CALL(name, ...) ((Call *)dlsym(library, #name))(__VA_ARGS__)

void *handle = &handle;
void *by_symbol = &by_symbol;

int main(int count, char **arguments)
{
	void *library = dlopen(arguments[count - 1], RTLD_NOW), *result = NULL;
	CALL(__hipRegisterFunction, NULL, &handle, NULL, "_Z10registeredi");
	CALL(hipMalloc, &result, (void *)64, NULL, NULL);
	CALL(hipModuleGetFunction, &result, NULL, "_Z7softmaxPf", NULL);
	CALL(hipModuleLaunchKernel, result, NULL, NULL, NULL);
	CALL(hipLaunchKernel, &handle, NULL, NULL, NULL);
	return CALL(hipLaunchKernel, &by_symbol, NULL, NULL, NULL);
}
#endif
