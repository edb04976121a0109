// The language and the host API. The prewritten ops are in <inlay/ops.h>.
#pragma once

#include <inlay/device.h>
#include <inlay/error.h>
#include <inlay/kernel.h>
#include <inlay/language.h>
#include <inlay/stream.h>
#include <inlay/tensor.h>
#include <inlay/timing.h>
#include <inlay/tuner.h>
#include <inlay/warming.h>
