"""The bar that offers earlier histories, and the saving that leaves them."""
