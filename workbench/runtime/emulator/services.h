/* What the scheduler (C, built once) offers to a kernel (C++, built each time). */
#pragma once

enum { EMU_OFFER = 32 };

struct emu_dim3 {
  unsigned x, y, z;
};

struct emu_services {
  struct emu_dim3 thread, block, block_shape, grid_shape;
  unsigned char* dynamic_shared;
  int checks_alignment; /* off in the run whose arrays end flush with a guard page, and so may start anywhere */
  void (*barrier)(int line);
  unsigned long long (*shuffle)(unsigned mask, unsigned long long bits, int source_lane);
  /* All 32 lanes offer up to EMU_OFFER bytes, and each gets them all, EMU_OFFER apart, until its next call. */
  const char* (*gather)(const void* offer, int bytes, int line);
  int (*is_shared)(const void* address, int bytes);
  void (*copy)(void* to, const void* from, int bytes, int valid, int line);
  void (*commit)(void);
  void (*wait)(int pending);
  void (*fail)(int line, const char* format, long long number);
};
