// Euler-Maruyama with one thread for each path, its state in registers, and cuRAND's Philox.
#include <curand_kernel.h>

struct DoubleWell {
  static constexpr int D = 1;
  __device__ static void drift(const float* x, float a, float* f) {
    f[0] = x[0] * (a - x[0] * x[0]);
  }
};

struct Lorenz {
  static constexpr int D = 3;
  __device__ static void drift(const float* x, float a, float* f) {
    f[0] = 10.0f * (x[1] - x[0]);
    f[1] = x[0] * (a - x[2]) - x[1];
    f[2] = x[0] * x[1] - 8.0f / 3.0f * x[2];
  }
};

// `n_steps` is a multiple of 4, so that each encryption gives four normals and none is wasted.
template <typename Model>
__device__ void euler(float* final, int n_paths, int n_steps, unsigned long long seed, float x0,
                      float a, float sigma, float dt) {
  constexpr int D = Model::D;
  const int path = blockIdx.x * blockDim.x + threadIdx.x;
  if (path >= n_paths) return;
  curandStatePhilox4_32_10_t generator;
  curand_init(seed, path, 0, &generator);
  const float kick = sigma * sqrtf(dt);
  float x[D], f[D], z[D][4];
  for (int i = 0; i < D; ++i) x[i] = x0;
#pragma unroll 2
  for (int step = 0; step < n_steps; step += 4) {
#pragma unroll
    for (int i = 0; i < D; ++i) {
      const float4 normals = curand_normal4(&generator);
      z[i][0] = normals.x, z[i][1] = normals.y, z[i][2] = normals.z, z[i][3] = normals.w;
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      Model::drift(x, a, f);
      for (int i = 0; i < D; ++i) x[i] = fmaf(f[i], dt, fmaf(kick, z[i][j], x[i]));
    }
  }
  for (int i = 0; i < D; ++i) final[(size_t)path * D + i] = x[i];
}

#define KERNEL(name, Model)                                                                       \
  extern "C" __global__ void name(float* final, int n_paths, int n_steps, unsigned long long seed, \
                                  float x0, float a, float sigma, float dt) {                     \
    euler<Model>(final, n_paths, n_steps, seed, x0, a, sigma, dt);                                \
  }

KERNEL(double_well, DoubleWell)
KERNEL(lorenz, Lorenz)
