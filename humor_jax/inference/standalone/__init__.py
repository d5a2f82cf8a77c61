"""The code of the `score.py` that every ONNX export carries.

`export/script.py` joins `humor_jax.preprocessing` and these modules into that one file. They may
import each other, the standard library, NumPy, ONNX Runtime and tokenizers, and nothing else. They
share one namespace there, so no two of them may define the same name.
"""
