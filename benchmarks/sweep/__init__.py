"""Each public function beside its fastest peer, on inputs that it was not tuned on.

It runs on the backend that GPUDDS_BACKEND names, and reports each function's worst cases.
"""
