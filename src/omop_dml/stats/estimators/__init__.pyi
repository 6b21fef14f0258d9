from . import arm_models as arm_models
from . import augmented as augmented
from . import hazards as hazards
from . import offset_dml as offset_dml
from . import paper as paper
from . import partially_linear as partially_linear
from . import weighting as weighting
