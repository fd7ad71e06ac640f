<?xml version="1.0" encoding="UTF-8"?>
<!-- Only what is surely a checkpoint. Names that other files have too (.pt, .pth, .ckpt, .bin) are
     known by content alone, and general containers (.h5, .pkl, .zip, folders) are not claimed.
     To outrank the general type of its last extension, a type is its subclass and weighs 60. -->
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-safetensors">
    <comment>Safetensors checkpoint</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.safetensors"/>
  </mime-type>
  <mime-type type="application/x-checkpoint-index+json">
    <comment>Index of a sharded checkpoint</comment>
    <icon name="tensorloupe"/>
    <sub-class-of type="application/json"/>
    <glob pattern="*.safetensors.index.json" weight="60"/>
    <glob pattern="*.bin.index.json" weight="60"/>
  </mime-type>
  <mime-type type="application/x-pytorch">
    <comment>PyTorch checkpoint</comment>
    <icon name="tensorloupe"/>
    <!-- Above the 60 of a plain zip. -->
    <magic priority="70">
      <!-- A zip as torch writes it, and the name of its first member. -->
      <match type="string" offset="0" value="PK\x03\x04\x00\x00\x08\x08\x00\x00\x00\x00\x00\x00">
        <match type="string" offset="30:286" value="/data.pkl"/>
        <match type="string" offset="30:286" value="/data/"/>
      </match>
      <!-- The older stream, which begins with a pickled number. -->
      <match type="string" offset="0" value="\x80">
        <match type="string" offset="2:11" value="\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"/>
      </match>
    </magic>
  </mime-type>
  <mime-type type="application/x-gguf">
    <comment>GGUF model</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.gguf"/>
    <magic>
      <match type="string" offset="0" value="GGUF\x02\x00\x00\x00"/>
      <match type="string" offset="0" value="GGUF\x03\x00\x00\x00"/>
    </magic>
  </mime-type>
  <mime-type type="application/x-onnx">
    <comment>ONNX model</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.onnx"/>
  </mime-type>
  <mime-type type="application/x-keras">
    <comment>Keras model</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.keras"/>
  </mime-type>
  <mime-type type="application/x-keras-weights">
    <comment>Keras weights</comment>
    <icon name="tensorloupe"/>
    <sub-class-of type="application/x-hdf"/>
    <glob pattern="*.weights.h5" weight="60"/>
    <glob pattern="tf_model.h5" weight="60"/>
  </mime-type>
  <mime-type type="application/x-flax">
    <comment>Flax checkpoint</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*flax_model.msgpack" weight="60"/>
  </mime-type>
  <mime-type type="application/x-nnef">
    <comment>NNEF model</comment>
    <icon name="tensorloupe"/>
    <sub-class-of type="application/x-tar"/>
    <sub-class-of type="application/x-compressed-tar"/>
    <glob pattern="*.nnef.tar" weight="60"/>
    <glob pattern="*.nnef.tgz" weight="60"/>
  </mime-type>
  <mime-type type="application/x-tflite">
    <comment>TFLite model</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.tflite"/>
  </mime-type>
  <mime-type type="application/x-executorch">
    <comment>ExecuTorch program</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.pte"/>
    <glob pattern="*.ptd"/>
  </mime-type>
  <mime-type type="application/x-coreml">
    <comment>Core ML model</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.mlmodel"/>
  </mime-type>
  <mime-type type="application/x-tensorflow">
    <comment>TensorFlow checkpoint</comment>
    <icon name="tensorloupe"/>
    <glob pattern="saved_model.pb" weight="60"/>
    <glob pattern="variables.index" weight="60"/>
    <glob pattern="*.ckpt.index" weight="60"/>
    <glob pattern="*ckpt-*.index" weight="60"/>
  </mime-type>
  <mime-type type="application/x-openvino">
    <comment>OpenVINO model</comment>
    <icon name="tensorloupe"/>
    <sub-class-of type="application/xml"/>
    <glob pattern="openvino_model.xml" weight="60"/>
  </mime-type>
  <mime-type type="application/x-numpy">
    <comment>NumPy arrays</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.npy"/>
    <glob pattern="*.npz"/>
  </mime-type>
  <mime-type type="application/x-tensorloupe-recording">
    <comment>Recording of a training run</comment>
    <icon name="tensorloupe"/>
    <glob pattern="*.loupe"/>
  </mime-type>
</mime-info>
