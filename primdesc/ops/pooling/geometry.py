from primdesc.ops.pooling.desc import PoolingGeometry as PoolingGeometry  # TRANSITIONAL: ops.pooling.desc
