"""What this machine's processor is good at."""

import torch

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

HAS_BF16 = HAS_AVX512 and torch.cpu._is_avx512_bf16_supported()
"""The others emulate bf16, several times slower than they compute in fp32."""
