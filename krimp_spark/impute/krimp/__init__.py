"""The methods of Vreeken and Siebes, which fill holes by code length: SC, KC and KM."""
