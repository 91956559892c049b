// cuRAND's states, so that a source that holds one builds. A function that draws from one is refused.
#pragma once

#define __XR_STATE_TYPE(name, size, alignment) \
  typedef struct alignas(alignment) name { unsigned char __opaque[size]; } name##_t;
__XR_STATE_TYPE(curandStateXORWOW, 48, 8)
__XR_STATE_TYPE(curandStateMRG32k3a, 48, 8)
__XR_STATE_TYPE(curandStatePhilox4_32_10, 64, 16)
__XR_STATE_TYPE(curandStateSobol32, 140, 4)
__XR_STATE_TYPE(curandStateScrambledSobol32, 140, 4)
__XR_STATE_TYPE(curandStateSobol64, 536, 8)
__XR_STATE_TYPE(curandStateScrambledSobol64, 536, 8)
#undef __XR_STATE_TYPE

typedef curandStateXORWOW curandState, curandState_t;
typedef unsigned curandDirectionVectors32_t[32];
typedef unsigned long long curandDirectionVectors64_t[64];
