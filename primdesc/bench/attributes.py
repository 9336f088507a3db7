from primdesc.cases.attributes import Attributes as Attributes  # TRANSITIONAL: primdesc.cases.attributes
