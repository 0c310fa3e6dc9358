//! SASL and x509, with real clients and a real KDC.
