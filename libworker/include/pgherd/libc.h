/* What the supervisor needs of the C library, since Python lacks it or has it only in some builds. */
#pragma once
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pgherd/types.h"

long syscall(long number, ...);
int memfd_create(const char *name, unsigned int flags);

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *symbol);
char *dlerror(void);
