/* What libFuzzer calls. */
#pragma once
#include <assert.h>

#include "base/buffer.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
